"""Brings the database up to date, so that no one has to run `migrate`."""

import sqlite3
import sys
from contextlib import closing

from django.conf import settings
from django.core.management import call_command
from django.db import OperationalError, connection
from django.db.migrations.executor import MigrationExecutor
from django.utils import timezone

from trials.core.errors import InputError
from trials.storage.mutex import holding


def migrate_if_needed() -> None:
    try:
        connection.ensure_connection()
    except OperationalError as error:
        raise InputError(f"The {connection.display_name} database does not answer: {error}".strip()) from error
    with holding("migrate"):
        executor = MigrationExecutor(connection)
        applied = set(executor.loader.applied_migrations)
        refuse_unknown(applied, executor, "This database")
        if executor.migration_plan(executor.loader.graph.leaf_nodes()):
            if applied and connection.vendor == "sqlite":
                _keep_a_copy()
            call_command("migrate", verbosity=0, skip_checks=True)


def refuse_unknown(migrations: set[tuple[str, str]], executor: MigrationExecutor, what: str) -> None:
    """Older code would write rows that newer tables do not expect."""
    loader = executor.loader
    known = {*loader.disk_migrations, *(old for squashed in loader.replacements.values() for old in squashed.replaces)}
    if unknown := sorted(f"{app}.{name}" for app, name in migrations - known if app in loader.migrated_apps):
        raise InputError(f"{what} is from a newer Evalsite (it has the migration {unknown[0]}). Upgrade this one.")


def _keep_a_copy() -> None:
    """Only SQLite needs a copy. PostgreSQL migrates in transactions, and its operator has tools of their own."""
    path = settings.HOME / "backups" / f"before-upgrade-{timezone.now():%Y%m%d-%H%M%S}.sqlite3"
    path.parent.mkdir(exist_ok=True)
    with closing(sqlite3.connect(path)) as copy:
        connection.connection.backup(copy)
    print(f"Upgrading the database. A copy of the old one is in {path}.", file=sys.stderr)
