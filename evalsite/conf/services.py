"""Turns the addresses of the database and the file storage into Django's settings."""

from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import environ
from django.core.exceptions import ImproperlyConfigured

_S3_OPTIONS = ("endpoint_url", "region_name", "addressing_style")
_STORAGE_FORMS = (
    "EVALSITE_STORAGE must be a folder, or s3://[KEY:SECRET@]BUCKET[/PREFIX][?OPTION=VALUE&...], "
    f"with the options {', '.join(_S3_OPTIONS)}. Write a / in the secret as %2F."
)


def database(url: str, home: Path) -> dict[str, Any]:
    if not url:
        return _sqlite(str(home / "evalsite.sqlite3"))
    scheme = url.partition("://")[0]
    if scheme not in ("sqlite", "postgres", "postgresql"):
        raise ImproperlyConfigured("DATABASE_URL must start with postgres:// or sqlite://.")
    try:
        given: dict[str, Any] = environ.Env.db_url_config(url)
    except ValueError:  # Its message would quote a part of the password.
        raise ImproperlyConfigured(
            "DATABASE_URL must be postgres://USER:PASSWORD@HOST[:PORT]/NAME. Write a / in the password as %2F, "
            "a # as %23 and a ? as %3F."
        ) from None
    if scheme == "sqlite":
        if given["NAME"] == ":memory:":  # Each process would have a database of its own, and lose it at its end.
            raise ImproperlyConfigured("DATABASE_URL must name a file, as in sqlite:////data/evalsite.sqlite3.")
        return _sqlite(given["NAME"])
    # A server that has gone silent, or a worker that froze inside a transaction, must not block the others for ever.
    options = {
        "connect_timeout": 10,
        "keepalives_idle": 10,
        "tcp_user_timeout": 30_000,
        "options": "-c idle_in_transaction_session_timeout=120s",
        "application_name": "evalsite",
    }
    return given | {"ENGINE": "evalsite.backends.postgres", "OPTIONS": options | given.get("OPTIONS", {})}


def _sqlite(file: str) -> dict[str, Any]:
    options = {
        "init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL",
        # A deferred transaction that turns to writing fails at once instead of waiting for the lock.
        "transaction_mode": "IMMEDIATE",
        "timeout": 30,
    }
    return {"ENGINE": "django.db.backends.sqlite3", "NAME": file, "OPTIONS": options}


def storage(address: str, home: Path) -> dict[str, Any]:
    if "://" not in address and not address.lower().startswith("s3:"):
        folder = home / Path(address or "storage").expanduser()
        return {
            "BACKEND": "django.core.files.storage.FileSystemStorage",
            "OPTIONS": {"location": folder, "allow_overwrite": True},
        }
    try:
        url = urlsplit(address)
    except ValueError:
        raise ImproperlyConfigured(_STORAGE_FORMS) from None
    options = dict(parse_qsl(url.query))
    secret_is_cut = ":" in url.netloc.rpartition("@")[2]
    if url.scheme != "s3" or not url.hostname or secret_is_cut or options.keys() - set(_S3_OPTIONS):
        raise ImproperlyConfigured(_STORAGE_FORMS)
    if url.username:
        options |= {"access_key": unquote(url.username), "secret_key": unquote(url.password or "")}
    return {
        "BACKEND": "evalsite.backends.s3.Storage",
        "OPTIONS": {"bucket_name": url.hostname, "location": url.path.strip("/"), **options},
    }
