"""Pieces of SQL that each database spells in its own way."""

from typing import Any

import sqlalchemy as sa


def one_of(dialect: str, column: sa.ColumnElement[Any], values: sa.Select[Any]) -> Any:
    """`column IN (values)`, with the subquery run once and first. PostgreSQL might join them."""
    if dialect == "postgresql":
        return column == sa.any_(sa.func.array(values.scalar_subquery()))
    return column.in_(values)


def number_rows(dialect: str, name: str, *columns: str, given: str = "") -> sa.Subquery:
    """A table read from the parameter `name`, which is the text of a JSON array of arrays."""
    text = sa.bindparam(name, given, sa.Text, required=not given)
    values: list[Any]
    if dialect == "postgresql":
        row = sa.func.json_array_elements(sa.cast(text, sa.JSON)).table_valued("value").c.value
        values = [row.op("->>")(sa.literal_column(str(place))) for place in range(len(columns))]
    else:
        row = sa.func.json_each(text).table_valued("value").c.value
        values = [sa.func.json_extract(row, f"$[{place}]") for place in range(len(columns))]
    pairs = zip(values, columns, strict=True)
    return sa.select(*(sa.cast(each, sa.BigInteger).label(n) for each, n in pairs)).subquery()
