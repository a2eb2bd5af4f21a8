"""Django's PostgreSQL backend, made to take whatever SQLite takes, and to sort as it does.

Text comes from agents and imports. A NUL or an overlong name in it must not cost a verdict, or stop a restore.
"""

import json
import re
from typing import Any

from django.db.backends.postgresql import base, operations, schema
from psycopg.types.json import Jsonb
from psycopg.types.string import StrDumperUnknown

_JSON_ESCAPE = re.compile(r"\\(?:u0000|.)")


class _TextDumper(StrDumperUnknown):
    def dump(self, obj: str) -> bytes:
        return obj.replace("\0", "\ufffd").encode(errors="replace")


class DatabaseOperations(operations.DatabaseOperations):
    def adapt_json_value(self, value: Any, encoder: type[json.JSONEncoder] | None) -> Any:
        text = json.dumps(value, cls=encoder, ensure_ascii=False)
        if r"\u0000" in text:
            text = _JSON_ESCAPE.sub(lambda escape: "\ufffd" if escape[0] == r"\u0000" else escape[0], text)
        return Jsonb(text.encode(errors="replace"), dumps=bytes)


class DatabaseSchemaEditor(schema.DatabaseSchemaEditor):
    def column_sql(self, model: Any, field: Any, include_default: bool = False) -> Any:
        sql, params = super().column_sql(model, field, include_default)
        # Text sorts by code point, whatever the server's language, so that an export is the same on every database.
        return (f'{sql} COLLATE "C"' if field.db_type(self.connection) in ("varchar", "text") else sql), params


class DatabaseWrapper(base.DatabaseWrapper):
    SchemaEditorClass = DatabaseSchemaEditor
    ops_class = DatabaseOperations
    data_types = base.DatabaseWrapper.data_types | {
        "CharField": "varchar",
        "IntegerField": "bigint",
        "PositiveIntegerField": "bigint",
    }

    def get_new_connection(self, conn_params: dict[str, Any]) -> Any:
        connection = super().get_new_connection(conn_params)
        connection.adapters.register_dumper(str, _TextDumper)
        return connection
