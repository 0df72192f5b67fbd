"""The two column types that hide content. The statement layer applies them, not SQLAlchemy."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy.sql import operators


class Encrypted(sa.TypeDecorator[Any]):
    """A value that is stored encrypted, under the data key that its row's `key_column` names.

    `empty` is stored as no bytes and needs no key. If it is a string, so are the values.
    """

    impl = sa.LargeBinary
    cache_ok = True

    def __init__(self, key_column: str, empty: bytes | str = b"") -> None:
        super().__init__()
        self.key_column, self.empty = key_column, empty

    class comparator_factory(sa.TypeDecorator.Comparator[Any]):  # noqa: N801 (SQLAlchemy's name)
        def operate(self, op: Any, *other: Any, **options: Any) -> Any:
            if op not in (operators.is_, operators.is_not):
                raise TypeError(f"{self.expr} is encrypted, so SQL cannot compare or sort it.")
            return super().operate(op, *other, **options)


class Hashed(sa.TypeDecorator[str]):
    """A string that is stored as its keyed hash, so that SQL can only test it for equality.

    The empty string stays empty. With `of`, a write fills it from that column of the row.
    """

    impl = sa.String
    cache_ok = True

    def __init__(self, of: str | None = None) -> None:
        super().__init__()
        self.of = of


class Digest(str):
    """What a Hashed column reads as. As a parameter, it is not hashed again."""

    __slots__ = ()
