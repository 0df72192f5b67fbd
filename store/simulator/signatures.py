"""Signatures that bind thinking to its model and prefix, and a summary to its content.

A signature carries all that is needed to check it, so it outlives the process that made it. One
that no simulator made, from a recording for instance, cannot be checked and is taken on trust,
unless its form shows that it is another provider's.
"""

import re
from base64 import urlsafe_b64encode
from collections import deque
from dataclasses import dataclass

from store.simulator.blocks import THINKING_TYPES, Block, Json, canonical, digest_of
from store.simulator.errors import ApiError
from store.simulator.models import Model
from store.simulator.request import Request

_MARK = "simulated"
# The API's own are base64. Other providers use JSON, or Fernet tokens, which begin "gAAAA".
_PLAUSIBLE = re.compile(r"(?!gAAAA)[\w+/-]+=*")


@dataclass(frozen=True)
class SignatureCheck:
    writer: Model
    fits_prefix: bool


class Prefix:
    """The conversation so far, as a thinking block is bound to it."""

    def __init__(self, request: Request) -> None:
        self._tools = request.tools_by_name
        self._head = digest_of(*(b.digest for b in (*request.system, *request.eager_tools)))
        self._history = ""
        self._last_thinking = ""
        numbered = enumerate(request.fields.messages, -request.held)
        self._efforts = deque((at, m.output_config) for at, m in numbered if m.output_config)
        self._end = request.sent_messages

    def add(self, block: Block) -> SignatureCheck | None:
        """Move past a block, and judge it if it is thinking that a simulator signed."""
        self._add_efforts(block.message)
        if block.type in THINKING_TYPES:
            return self._add_thinking(block)
        if block.is_summary:
            # A signed summary stands for what it covers, so thinking kept after it stays valid.
            self._history = read_summary(block) or _short(block.digest)
            self._last_thinking = ""
        else:
            loaded = (self._tools[n].digest for n in block.references() if n in self._tools)
            self._history = _short(self._history.encode(), block.digest, *loaded)
        return None

    def sign_thinking(self, text: str, model: Model) -> str:
        self._add_efforts(self._end)
        return _seal(model.id, self._position(), self._last_thinking, _hash(text))

    def sign_summary(self, summary: Json, model: Model) -> str:
        changes = summary.get("tool_changes") or []
        self._add_efforts(self._end)
        covered = self._history if model.checks_prefix else ""
        return _seal(covered, _hash(summary["content"]), _hash(changes))

    def _add_efforts(self, through: int) -> None:
        """Add the effort settings up to this message to the prefix, even if they have no block."""
        while self._efforts and self._efforts[0][0] <= through:
            self._history = _short(self._history.encode(), canonical(self._efforts.popleft()[1]))

    def _position(self) -> str:
        return _short(self._head, self._history.encode())

    def _add_thinking(self, block: Block) -> SignatureCheck | None:
        signature = block.data["signature" if block.type == "thinking" else "data"]
        invalid = ApiError(f"{block.path}: Invalid `signature` in `{block.type}` block")
        if _MARK not in signature and not _PLAUSIBLE.fullmatch(signature):
            raise invalid
        if not (parts := _unseal(signature, 4, invalid)):
            return None
        writer, position, previous, text = parts
        if text != _hash(block.text):
            raise ApiError(
                f"{block.path}: `thinking` or `redacted_thinking` blocks in the latest assistant "
                "message cannot be modified. These blocks must remain as they were in the "
                "original response."
            )
        # The oldest thinking may be left out, but none from the middle of the run.
        fits = position == self._position() and self._last_thinking in ("", previous)
        if fits:
            self._last_thinking = _hash(signature)
        return SignatureCheck(Model.named(writer), fits)


def read_summary(block: Block) -> str | None:
    """Check a signed summary, and give the digest of the history that it covers."""
    message = f"{block.path}: the `compaction` block is not as it was returned."
    invalid = ApiError(message, code="compaction_signature_invalid")
    if not (parts := _unseal(block.data.get("signature") or "", 3, invalid)):
        return None
    history, content, changes = parts
    if content != _hash(block.data.get("content")):
        raise ApiError(message, code="compaction_content_mismatch")
    if changes != _hash(block.data.get("tool_changes") or []):
        raise ApiError(message, code="compaction_tool_changes_mismatch")
    return history


def _short(*parts: bytes) -> str:
    return urlsafe_b64encode(digest_of(*parts)[:12]).decode()


def _hash(value: object) -> str:
    return _short(canonical(value))


def _seal(*parts: str) -> str:
    return ".".join((_MARK, *parts, _hash(parts)))


def _unseal(signature: str, count: int, invalid: ApiError) -> list[str] | None:
    if _MARK not in signature:
        return None
    parts = signature.split(".")[1:-1]
    if len(parts) != count or signature != _seal(*parts):
        raise invalid
    return parts
