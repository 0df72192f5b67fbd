"""What each model does, read from its family and version so that later models work too."""

import re
from dataclasses import dataclass
from typing import Any

from store.simulator.errors import ApiError

_LISTED = {
    "fable": ("5-2", "5-1", "5"),
    "mythos": ("5-2", "5-1", "5"),
    "opus": ("5-6", "5-5", "5", "4-8", "4-7", "4-6", "4-5"),
    "sonnet": ("5-6", "5-5", "5", "4-6", "4-5"),
    "haiku": ("5-5", "4-5"),
}
MODEL_IDS = [f"claude-{line}-{version}" for line in _LISTED for version in _LISTED[line]]

_LINE = f"(?P<line>{'|'.join(_LISTED)})"
_VERSION = r"(?P<major>\d{1,2})(?:-(?P<minor>\d{1,2}))?"
_ID_FORMS = [
    re.compile(rf"claude-{first}-{second}(?:-\d{{8}}|-latest)?")
    for first, second in ((_LINE, _VERSION), (_VERSION, _LINE))
]

Version = tuple[int, int]
_KEEPS_THINKING_FROM = {"fable": (0, 0), "opus": (4, 5), "sonnet": (4, 6), "haiku": (5, 5)}
_READ_BY_ALL_UP_TO = {"fable": (0, 0), "opus": (4, 8), "sonnet": (5, 0), "haiku": (4, 5)}
_ALSO_READS: dict[tuple[str, Version], set[tuple[str, Version]]] = {
    ("fable", (5, 1)): {("opus", (5, 0)), ("opus", (5, 5)), ("fable", (5, 0))},
    ("fable", (5, 0)): {("opus", (5, 0))},
    ("opus", (5, 5)): {("opus", (5, 0)), ("sonnet", (5, 5)), ("haiku", (5, 5))},
    ("sonnet", (5, 5)): {("haiku", (5, 5))},
}


@dataclass(frozen=True)
class Model:
    id: str
    line: str
    version: Version

    @classmethod
    def named(cls, name: str) -> "Model":
        for form in _ID_FORMS:
            if match := form.fullmatch(name):
                return cls(name, match["line"], (int(match["major"]), int(match["minor"] or 0)))
        raise ApiError(f"model: {name}", 404)

    @property
    def family(self) -> str:
        """The line whose rules apply: each Mythos behaves as the Fable of the same number."""
        return "fable" if self.line == "mythos" else self.line

    @property
    def is_modern(self) -> bool:
        """Whether it has a 1M context, adaptive thinking and compaction, and refuses prefill."""
        return self.version >= (4, 6)

    @property
    def context_tokens(self) -> int:
        return 1_000_000 if self.is_modern else 200_000

    @property
    def takes_thinking_budget(self) -> bool:
        return self.version < (4, 7)

    @property
    def thinks_by_default(self) -> bool:
        return self.version >= (5, 0)

    @property
    def keeps_thinking(self) -> bool:
        return self.version >= _KEEPS_THINKING_FROM[self.family]

    @property
    def checks_prefix(self) -> bool:
        return self.version >= ((5, 1) if self.family == "fable" else (5, 5))

    @property
    def always_enforces_prefix(self) -> bool:
        """Whether a mismatch is an error even for an old account."""
        return self.version >= {"fable": (5, 2), "mythos": (5, 1)}.get(self.line, (5, 6))

    @property
    def takes_system_messages(self) -> bool:
        is_large = self.family in ("opus", "fable")
        return self.checks_prefix or (is_large and self.version >= (4, 8))

    def reads_thinking_of(self, writer: "Model") -> bool:
        ours, theirs = (self.family, self.version), (writer.family, writer.version)
        if ours == theirs or writer.version <= _READ_BY_ALL_UP_TO[writer.family]:
            return True
        if self.family == "fable" and self.version >= (5, 2):
            return writer.version <= (5, 5)
        return theirs in _ALSO_READS.get(ours, ())

    def describe(self, context_tokens: int | None) -> dict[str, Any]:
        """The model as the Models API gives it."""
        modern = self.is_modern
        thinking_types = _supported(
            adaptive=modern, between_tools=False, disabled=True, enabled=self.takes_thinking_budget
        )
        groups = {
            "compaction": _supported(summarize=modern),
            "context_management": _supported(
                clear_thinking_20251015=True, clear_tool_uses_20250919=True, compact_20260112=modern
            ),
            "effort": _supported(low=modern, medium=modern, high=modern, max=modern),
            "server_tools": _supported(code_execution=True, web_search=True),
        }
        plain = ("batch", "citations", "code_execution", "image_input", "pdf_input")
        major, minor = self.version
        return {
            "type": "model",
            "id": self.id,
            "display_name": f"Claude {self.line.title()} {major}.{minor}".removesuffix(".0"),
            "created_at": "2026-01-01T00:00:00Z",
            "lifecycle": "active",
            "max_input_tokens": context_tokens or self.context_tokens,
            "max_tokens": 128_000 if modern else 64_000,
            "allowed_fallback_models": [DEFAULT_FALLBACK] if self.thinks_by_default else [],
            "capabilities": {
                **_supported(**dict.fromkeys(plain, True), structured_outputs=True),
                **_supported(async_tools=self.checks_prefix),
                **{
                    name: {"supported": any(part["supported"] for part in parts.values()), **parts}
                    for name, parts in groups.items()
                },
                "thinking": {"supported": True, "types": thinking_types},
            },
        }


DEFAULT_FALLBACK = "claude-opus-4-8"


def _supported(**features: bool) -> dict[str, dict[str, bool]]:
    return {name: {"supported": supported} for name, supported in features.items()}
