"""SQLAlchemy Core statements on the SQLModel tables, compiled once and run by the bare driver.

A row is a plain struct with its model's fields: building ORM objects would cost more than the
query. SQLAlchemy's type conversions do not run, so a type that needs them is refused. Every write
carries GUARDED, so that a batch can make it depend on its first statement.
"""

from collections.abc import Callable, Iterable
from functools import cache
from itertools import compress
from operator import ne
from typing import Any, NamedTuple, TypeVar, cast

import msgspec
import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement
from sqlalchemy.types import NullType, TypeEngine
from sqlmodel import AutoString, SQLModel

from store.db.column_types import Encrypted, Hashed

Row = TypeVar("Row", bound=SQLModel)

GUARDED = sa.text("'guarded' = 'guarded'")
# Values of these types are the same to Python and the drivers. `encryption` sees to the last two.
_PLAIN_TYPES = {
    sa.Integer,
    sa.BigInteger,
    sa.String,
    sa.Text,
    sa.Unicode,
    AutoString,
    sa.LargeBinary,
    NullType,
    Encrypted,
    Hashed,
}
_UPSERTS: dict[str, Any] = {"postgresql": postgresql.insert, "sqlite": sqlite.insert}


class Statement(NamedTuple):
    """A query as compiled for one database."""

    sql: str
    names: list[str]
    fixed: dict[str, Any]
    writes: bool
    # The places of the arguments, and of the result's columns, that are encrypted or hashed.
    hidden_arguments: list[tuple[int, Encrypted | Hashed]]
    hidden_results: list[tuple[int, Encrypted | Hashed]]

    def arguments(self, params: dict[str, Any]) -> list[Any]:
        values = self.fixed | params if self.fixed else params
        return list(map(values.__getitem__, self.names))


class Query:
    """A statement, or a function from a dialect's name to one. Parameters are given by name."""

    def __init__(self, statement: sa.ClauseElement | Callable[[str], sa.ClauseElement]) -> None:
        self._statement = statement
        self._compiled: dict[str, Statement] = {}

    def compiled(self, dialect: sa.Dialect) -> Statement:
        return self._compiled.get(dialect.name) or self._compile(dialect)

    def _compile(self, dialect: sa.Dialect) -> Statement:
        statement = self._statement(dialect.name) if callable(self._statement) else self._statement
        compiled = cast(SQLCompiler, statement.compile(dialect=dialect))
        binds = {name: bind for bind, name in compiled.bind_names.items()}
        for name, bind in binds.items():
            _check_type(bind.type, f"The parameter {name}")
        names = list(compiled.positiontup or ())
        self._compiled[dialect.name] = Statement(
            str(compiled),
            names,
            {name: bind.value for name, bind in binds.items() if not bind.required},
            isinstance(statement, sa.UpdateBase),
            _hidden(binds[name] for name in names),
            _hidden(getattr(statement, "exported_columns", ())),
        )
        return self._compiled[dialect.name]


def _hidden(elements: Iterable[sa.ColumnElement[Any]]) -> list[tuple[int, Encrypted | Hashed]]:
    types = enumerate(each.type for each in elements)
    return [(place, kind) for place, kind in types if isinstance(kind, Encrypted | Hashed)]


class Write(NamedTuple):
    query: Query
    params: dict[str, Any]


@cache
def table(model: type[SQLModel]) -> sa.Table:
    found: sa.Table = model.__table__  # type: ignore[attr-defined]
    for column in found.c:
        _check_type(column.type, f"The column {column}")
    return found


def _check_type(kind: TypeEngine[Any], subject: str) -> None:
    if type(kind) not in _PLAIN_TYPES:
        raise TypeError(
            f"{subject} has the type {type(kind).__name__}, whose conversions would be skipped."
            " Use an integer, text or bytes, and convert the value yourself."
        )


def columns(model: type[SQLModel]) -> Any:
    return table(model).c


def param(name: str) -> sa.BindParameter[Any]:
    return sa.bindparam(name)


class among(FunctionElement[bool]):  # noqa: N801 (SQL functions are named in lower case)
    """`column IN (...)` for a list of numbers or strings that is passed as one parameter."""

    inherit_cache = True

    def __init__(self, column: sa.ColumnElement[Any], name: str) -> None:
        super().__init__(column, sa.bindparam(name, type_=NullType()))


@compiles(among, "postgresql")
def _among_array(element: among, compiler: SQLCompiler, **options: Any) -> str:
    column, values = (compiler.process(clause, **options) for clause in element.clauses)
    return f"({column} = ANY({values}))"


@compiles(among, "sqlite")
def _among_json(element: among, compiler: SQLCompiler, **options: Any) -> str:
    column, values = (compiler.process(clause, **options) for clause in element.clauses)
    return f"({column} IN (SELECT value FROM json_each({values})))"


@cache
def row_type(model: type[Row]) -> type[Row]:
    declared = [(column.name, model.model_fields[column.name]) for column in table(model).columns]
    fields: list[Any] = [(n, Any, None if f.is_required() else f.default) for n, f in declared]
    return cast(type[Row], msgspec.defstruct(model.__name__, fields, namespace={"_model": model}))


@cache
def _required(model: type[SQLModel]) -> frozenset[str]:
    return frozenset(name for name, field in model.model_fields.items() if field.is_required())


def new(model: type[Row], /, **values: Any) -> Row:
    """Make a row: a struct with the model's fields, and none of its methods."""
    if not values.keys() >= _required(model):
        missing = ", ".join(sorted(_required(model) - values.keys()))
        raise TypeError(f"A new {model.__name__} needs {missing}.")
    return cast(Row, row_type(model)(**values))


def changed(row: Row, /, **values: Any) -> Row:
    """A copy of a row with some values replaced."""
    return cast(Row, msgspec.structs.replace(cast(msgspec.Struct, row), **values))


def values_of(row: SQLModel) -> dict[str, Any]:
    return msgspec.structs.asdict(cast(msgspec.Struct, row))


def _written(row: SQLModel) -> dict[str, Any]:
    """A row's values, with each hash column given the value that it is the hash of."""
    struct: Any = row
    values = msgspec.structs.asdict(struct)
    for name, source in _hashes(struct._model):
        values[name] = values[source]
    return values


@cache
def _hashes(model: type[SQLModel]) -> list[tuple[str, str]]:
    return [(c.name, c.type.of) for c in table(model).c if isinstance(c.type, Hashed) and c.type.of]


def _model_of(row: SQLModel) -> type[SQLModel]:
    return row._model  # type: ignore[attr-defined, no-any-return]


def insert(row: SQLModel) -> Write:
    """Insert a row. If its key is taken, the batch is stale."""
    return Write(_insert(_model_of(row), None), _written(row))


def insert_missing(row: SQLModel) -> Write:
    """Insert a row unless its key is taken."""
    return Write(_insert(_model_of(row), ()), _written(row))


def insert_selected(model: type[SQLModel], rows: sa.Select[Any]) -> Query:
    """Insert the rows that a statement selects, except those whose keys are taken."""
    target = table(model)

    def statement(dialect: str) -> Any:
        plain = _UPSERTS[dialect](target).from_select(list(target.c), rows.where(GUARDED))
        return plain.on_conflict_do_nothing()

    return Query(statement)


def accumulate(row: SQLModel, amounts: tuple[str, ...]) -> Write:
    """Insert a row, or add its `amounts` to the row that has its key."""
    return Write(_insert(_model_of(row), amounts), _written(row))


def update(before: Row, after: Row, expect: tuple[str, ...] = ()) -> Write:
    """Write the columns that differ, provided that those in `expect` are as they were."""
    old, values = _written(before), _written(after)
    differing = tuple(compress(values, map(ne, values.values(), old.values())))
    query, matched = _update(_model_of(before), differing, expect)
    return Write(query, values | {f"old_{name}": old[name] for name in matched})


def delete(model: type[SQLModel], /, **equal: Any) -> Write:
    return Write(_delete(model, tuple(equal)), equal)


def guarded(statement: sa.Update | sa.Delete) -> Query:
    """Add GUARDED to a hand-written update or delete, so that it can go into a batch."""
    return Query(statement.where(GUARDED))


@cache
def lookup(model: type[SQLModel], *names: str) -> Query:
    """Select the rows whose named columns equal the parameters of the same names."""
    return Query(sa.select(table(model)).where(*_equal(model, names)))


@cache
def following(model: type[SQLModel], numbered_by: str = "number") -> Query:
    """Select up to `limit` of a `conversation`'s numbered rows, from the one after `after`."""
    number = columns(model)[numbered_by]
    rows = sa.select(table(model)).where(*_equal(model, ("conversation",)), number > param("after"))
    return Query(rows.order_by(number).limit(param("limit")))


@cache
def overlapping_ranges(model: type[SQLModel]) -> Query:
    """Select a `conversation`'s rows whose `first` to `last` overlaps `low` to `high`, in order."""
    row = columns(model)
    bounded = row.last.between(param("low"), param("limit"))  # `limit` ends the index scan.
    ours = sa.select(table(model)).where(*_equal(model, ("conversation",)))
    return Query(ours.where(bounded, row.first <= param("high")).order_by(row.last))


def _equal(model: type[SQLModel], names: tuple[str, ...], prefix: str = "") -> list[Any]:
    return [columns(model)[name] == param(prefix + name) for name in names]


@cache
def _insert(model: type[SQLModel], on_conflict_add: tuple[str, ...] | None) -> Query:
    target = table(model)
    values = sa.select(*(sa.bindparam(c.name, type_=c.type) for c in target.c)).where(GUARDED)

    def statement(dialect: str) -> Any:
        plain = _UPSERTS[dialect](target).from_select(list(target.c), values)
        if on_conflict_add is None:
            return plain
        if not on_conflict_add:
            return plain.on_conflict_do_nothing()
        sums = {name: target.c[name] + plain.excluded[name] for name in on_conflict_add}
        return plain.on_conflict_do_update(index_elements=list(target.primary_key), set_=sums)

    return Query(statement)


@cache
def _update(
    model: type[SQLModel], names: tuple[str, ...], expect: tuple[str, ...]
) -> tuple[Query, tuple[str, ...]]:
    matched = (*(column.name for column in table(model).primary_key), *expect)
    values = {name: param(name) for name in names}
    statement = sa.update(table(model)).where(*_equal(model, matched, "old_")).values(values)
    return guarded(statement), matched


@cache
def _delete(model: type[SQLModel], names: tuple[str, ...]) -> Query:
    return guarded(sa.delete(table(model)).where(*_equal(model, names)))
