"""Writes many rows at the database's own speed. `bulk_create` spends 30 times as long in Python."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from django.db import connection, models


def insert_rows(table: str, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Insert rows whose values are already in the form that the database driver takes."""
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
    """Insert rows that equal the pattern except in these integer columns."""
    same = {
        field.attname: field.get_db_prep_save(value, connection)
        for field in pattern._meta.concrete_fields
        if field.attname not in columns and (value := getattr(pattern, field.attname)) is not None
    }
    values = tuple(same.values())
    insert_rows(pattern._meta.db_table, [*columns, *same], (row + values for row in rows))


def insert(model: type[models.Model], instances: Iterable[models.Model]) -> None:
    """Insert model instances. Unlike `bulk_create`, this does not set their ids."""
    fields = [field for field in model._meta.concrete_fields if not field.primary_key]
    insert_rows(model._meta.db_table, [field.attname for field in fields], _values(fields, instances))


def update(model: type[models.Model], instances: Iterable[models.Model], *names: str) -> None:
    fields = [field for field in model._meta.concrete_fields if field.name in names]
    changes = ", ".join(f"{connection.ops.quote_name(field.attname)} = %s" for field in fields)
    with connection.cursor() as cursor:
        statement = f"UPDATE {model._meta.db_table} SET {changes} WHERE id = %s"
        cursor.executemany(statement, list(_values([*fields, model._meta.pk], instances)))


def _values(fields: Sequence[models.Field[Any, Any]], instances: Iterable[models.Model]) -> Iterator[list[Any]]:
    adapters: dict[str, Callable[[Any], Any]] = {
        "JSONField": json.dumps,
        "DateTimeField": connection.ops.adapt_datetimefield_value,
    }
    columns = [(field.attname, adapters.get(field.get_internal_type())) for field in fields]
    for instance in instances:
        values = vars(instance)
        yield [adapt(values[name]) if adapt and values[name] is not None else values[name] for name, adapt in columns]
