"""One machine of a team server."""

from contextlib import suppress
from urllib.parse import urlsplit

import psycopg
from psycopg.rows import dict_row

from tests.harness import Site
from trials.core.names import installation_label


class Host(Site):
    def query(self, sql, *parameters):
        with (
            suppress(psycopg.errors.UndefinedTable),
            psycopg.connect(self.env["DATABASE_URL"], row_factory=dict_row) as database,
        ):
            return database.execute(sql.replace("?", "%s"), parameters).fetchall()
        return []

    @property
    def label(self):
        rows = self.query("SELECT token FROM trials_installation")
        return rows and installation_label(rows[0]["token"], urlsplit(self.env["DATABASE_URL"]).path[1:])
