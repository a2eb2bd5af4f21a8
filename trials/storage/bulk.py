"""Inserts many rows at the database's own speed. `bulk_create` spends 30 times as long in Python."""

from collections.abc import Iterable, Sequence
from typing import Any

from django.db import connection, models


def insert_rows(table: str, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """The values are as the database driver takes them."""
    quote = connection.ops.quote_name
    target = f"{quote(table)} ({', '.join(map(quote, columns))})"
    with connection.cursor() as cursor, connection.wrap_database_errors:
        if connection.vendor == "postgresql":
            with cursor.copy(f"COPY {target} FROM STDIN") as copy:
                for row in rows:
                    copy.write_row(row)
        else:
            statement = f"INSERT INTO {target} VALUES ({', '.join(['%s'] * len(columns))})"
            cursor.executemany(statement, rows)  # type: ignore[arg-type]  # sqlite3 takes any iterable


def insert_alike(pattern: models.Model, columns: Sequence[str], rows: Iterable[tuple[int, ...]]) -> None:
    """Rows that differ from the pattern only in these columns of whole numbers."""
    same = {
        field.attname: field.get_db_prep_save(value, connection)
        for field in pattern._meta.concrete_fields
        if field.attname not in columns and (value := getattr(pattern, field.attname)) is not None
    }
    values = tuple(same.values())
    insert_rows(pattern._meta.db_table, [*columns, *same], (row + values for row in rows))
