"""Reading forms, and showing a refused one again with each error beside its field.

An error belongs to a field if its message starts with that field's name and a colon, as the
service's messages do. Any other is shown at the top of the form. In a template, `ui.form` wraps the
form, and `ui.field` gives each field what was typed and its error.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from msgspec import inspect

from store.api.routing import read_fields
from store.errors import InvalidInput, OnRecordError

_AT_FIELD = re.compile(r" - at `\$\.(\w+)`$")
_MISSING = re.compile(r"missing required field `(\w+)`$")


@dataclass(slots=True)
class RefusedForm:
    """What was typed into a form, and what is wrong with it."""

    method: str = ""
    action: str = ""
    typed: Mapping[str, str] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)  # By field; "" is the whole form.
    status: int = 200
    is_open: bool = False  # Whether the template is within this form.

    def __bool__(self) -> bool:
        return self.status != 200

    def add(self, error: OnRecordError, fields: tuple[str, ...]) -> str:
        """Keep an error. Returns the field that it names, or ""."""
        name, _, words = str(error).partition(": ")
        name, words = (name, words) if name in fields else ("", str(error))
        self.errors[name] = words[:1].upper() + words[1:].replace("`", "")
        self.status = error.status
        return name

    def open(self, method: str, action: str) -> str:
        self.is_open = (method.upper(), re.split("[?#]", action)[0]) == (self.method, self.action)
        return ""

    def close(self) -> list[str]:
        """Leave a form. Returns its errors that no field has shown."""
        was_open, self.is_open = self.is_open, False
        return self.take_rest() if was_open else []

    def value(self, name: str, default: object = "") -> object:
        return self.typed.get(name, "") if self.is_open else default

    def take_error(self, name: str) -> str:
        return self.errors.pop(name, "") if self.is_open else ""

    def take_rest(self) -> list[str]:
        rest, self.errors = self.errors, {}
        return [f"{name}: {words}" if name else words for name, words in rest.items()]


# Of the page being drawn. Imported macros cannot see a template's values.
REFUSED: ContextVar[RefusedForm] = ContextVar("refused_form")


@contextmanager
def about(name: str) -> Iterator[None]:
    """Put an error that is raised within beside this field."""
    try:
        yield
    except OnRecordError as error:
        error.args = (f"{name}: {error}",)
        raise


def read(given: Mapping[str, str], shape: Any, where: str = "query") -> Any:
    """Decode a query or a form. Blank fields count as absent, and values are stripped."""
    types = {each.encode_name: each.type for each in inspect.type_info(shape).fields}  # type: ignore[attr-defined]
    pairs = [(name, value.strip()) for name, value in given.items()]
    try:
        return read_fields(
            [each for each in pairs if each[1] or each[0] not in types], shape, where
        )
    except InvalidInput as error:
        if missing := _MISSING.search(str(error)):
            raise InvalidInput(f"{missing[1]}: fill this in.") from None
        if wrong := _AT_FIELD.search(str(error)):
            name = wrong[1]
            raise InvalidInput(f"{name}: {_rule(types[name], given[name].strip())}.") from None
        raise


def _rule(kind: inspect.Type, typed: str) -> str:
    """What a field takes, in words."""
    match kind:
        case inspect.UnionType():
            return _rule(kind.types[0], typed)
        case inspect.Metadata():
            return _rule(kind.type, typed)
        case inspect.StrType(max_length=int(most)) if len(typed) > most:
            return f"use at most {most:,} characters; this has {len(typed):,}"
        case inspect.StrType():
            return "this is too long, or has a space or character that it cannot have"
        case inspect.DateType() | inspect.DateTimeType():
            return "give a date such as 2026-03-31"
        case inspect.IntType() | inspect.FloatType():
            noun = "whole number" if isinstance(kind, inspect.IntType) else "number"
            bounds = {"at least": kind.ge, "over": kind.gt, "at most": kind.le, "under": kind.lt}
            words = [f"{name} {bound:,}" for name, bound in bounds.items() if bound is not None]
            return f"give a {noun}" + (f" that is {' and '.join(words)}" if words else "")
        case inspect.LiteralType():
            return f"choose one of {', '.join(map(str, kind.values))}"
    return "this cannot be used here"
