"""Writes model instances many at a time. Through the ORM, that took a third of an import's time."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from django.db import connection, models

from trials.storage.bulk import insert_rows


def insert(model: type[models.Model], instances: Iterable[models.Model]) -> None:
    """Unlike `bulk_create`, it gives the instances no ids."""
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
