"""Every setting, with its type, bounds, default and meaning. The table in docs/settings.md is made from this."""

import base64
import re
from ipaddress import IPv4Network, IPv6Network, ip_network
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator
from pydantic_core import PydanticUseDefault
from pydantic_settings import BaseSettings, SettingsConfigDict

from evalsite.conf import public_address
from evalsite.conf.settings_file import VARIABLE_NAME


def _setting(name: str, default: Any, takes: str, meaning: str, **bounds: Any) -> Any:
    """`takes` completes the sentence "NAME must be ...", in the docs and in the message for a bad value."""
    return Field(default, alias=name, title=takes, description=meaning, **bounds)


def _number(name: str, default: float | None, low: int, high: int, meaning: str, kind: str = "a number") -> Any:
    return _setting(name, default, f"{kind} from {low} to {high}", meaning, ge=low, le=high)


def _count(name: str, default: int | None, low: int, high: int, meaning: str) -> Any:
    return _number(name, default, low, high, meaning, "a whole number")


def _unambiguous(number: object) -> object:
    # In much of the world, 1.000 is a thousand.
    if isinstance(number, str) and re.fullmatch(r"\+?[1-9]\d{0,2}\.\d{3}", number):
        raise ValueError("it may be a fraction or thousands")
    return number


def _split(text: object) -> object:
    return [item.strip() for item in text.split(",") if item.strip()] if isinstance(text, str) else text


def _absolute(path: Path) -> Path:
    try:
        return path.expanduser().resolve()
    except RuntimeError:
        raise ValueError("no such user") from None


def _urls(text: str) -> str:
    """Libraries quote the part of a URL that they cannot read, and that may be a password."""
    for url in text.split(";"):  # Celery takes several
        _ = urlsplit(url).port
    return text


def _signing_key(secret: str) -> str:
    if secret.startswith("whsec_") and not base64.b64decode(secret.removeprefix("whsec_") + "=="):
        raise ValueError("the key is empty")
    return secret


_Count = Annotated[int, BeforeValidator(_unambiguous)]
_Number = Annotated[float, BeforeValidator(_unambiguous)]
_Folder = Annotated[Path, AfterValidator(_absolute)]
_Variable = Annotated[str, Field(pattern=f"^{VARIABLE_NAME}$")]
_Host = Annotated[str, Field(pattern=r"^(\*|[\w.-]+|\[[\w:.%-]+\])$")]
_Network = Annotated[IPv4Network | IPv6Network, BeforeValidator(lambda text: ip_network(text, strict=False))]
_WebAddress = Annotated[str, Field(pattern=r"^(?i:https?)://[^\s/]\S*$"), AfterValidator(_urls)]
_Hook = Annotated[str, Field(pattern=r"^[^:]+:[\w.]+$")]
_EventPattern = Annotated[str, Field(pattern=r"^[\w.*?!\[\]-]+$")]
_Broker = Annotated[str, Field(pattern=r"^([\w+]+://\S*)?$"), AfterValidator(_urls)]
_Level = Annotated[Literal["DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL"], BeforeValidator(str.upper)]
_COMMAS = BeforeValidator(_split)
_TERABYTE_MB = 1_000_000


class Configuration(BaseSettings):
    model_config = SettingsConfigDict(case_sensitive=True, enable_decoding=False, validate_default=False)

    # Data

    home: _Folder | None = _setting(
        "EVALSITE_HOME",
        None,
        "a folder",
        "The data folder: database, stored files, caches and generated secrets. By default, the platform's folder for "
        "user data.",
    )
    database_url: str = _setting(
        "DATABASE_URL",
        "",
        "a postgres:// or sqlite:// URL",
        "The database of [a team server](team-server.md). By default, SQLite in the data folder.",
    )
    broker_url: _Broker = _setting(
        "CELERY_BROKER_URL",
        "",
        "a URL such as redis://HOST:6379/0",
        "What wakes the workers. By default, files in the data folder.",
    )
    storage: str = _setting(
        "EVALSITE_STORAGE",
        "",
        "a folder or an s3:// URL",
        "Where tasks, logs and kept files are stored. By default, `storage` in the data folder.",
    )
    keep_logs_days: _Number = _number(
        "EVALSITE_KEEP_LOGS_DAYS", 0, 0, 36500, "When [logs are removed](team-server.md#retention). 0 is never."
    )
    keep_snapshots_days: _Number = _number(
        "EVALSITE_KEEP_SNAPSHOTS_DAYS", 14, 0, 36500, "When [snapshots](regrade.md) are removed. 0 is never."
    )

    # Running trials

    allowed_env: Annotated[list[_Variable], _COMMAS] = _setting(
        "EVALSITE_ALLOWED_ENV", [], "names of variables, with commas", "What a task's `${VAR}` may read."
    )
    backoff_sec: _Number = _number(
        "EVALSITE_BACKOFF_SEC",
        5,
        0,
        3600,
        "The first wait before a [retry](outcomes.md#retries). It doubles, up to six times this.",
    )
    lost_after_sec: _Number = _number(
        "EVALSITE_LOST_AFTER_SEC", 15, 2, 86400, "The silence after which a worker is presumed dead."
    )
    min_free_disk_mb: _Count = _count(
        "EVALSITE_MIN_FREE_DISK_MB", 1024, 0, 10**13, "With less free disk, new trials wait."
    )
    min_free_memory_mb: _Count = _count(
        "EVALSITE_MIN_FREE_MEMORY_MB", 256, 0, 10**13, "With less free memory, new trials wait."
    )
    max_networks: _Count = _count(
        "EVALSITE_MAX_NETWORKS", 20, 1, 10000, "How many private [networks](tasks.md) trials may use at once."
    )
    gpus: _Count | None = _count("EVALSITE_GPUS", None, 0, 1000, "The engine's GPUs. By default, this machine's.")
    list_changes: bool = _setting(
        "EVALSITE_LIST_CHANGES",
        True,
        "true or false",
        "Whether workers record [which files an agent changed](reading-trials.md#changed-files).",
    )
    log_limit_mb: _Count = _count(
        "EVALSITE_LOG_LIMIT_MB", 32, 1, _TERABYTE_MB, "The [limit](running.md#limits) of a log, per phase."
    )
    artifact_limit_mb: _Count = _count(
        "EVALSITE_ARTIFACT_LIMIT_MB", 256, 0, _TERABYTE_MB, "The limit of an attempt's kept files."
    )

    # Agents

    agent_cache: _Folder | None = _setting(
        "EVALSITE_AGENT_CACHE",
        None,
        "a folder",
        "Where [Goose and Harbor](agents.md) are kept. By default, `cache/agents` in the data folder.",
    )
    agent_folders: Annotated[list[_Folder], _COMMAS] = _setting(
        "EVALSITE_AGENT_FOLDERS",
        [],
        "folders, with commas",
        "Where a worker finds [your own agents](own-agent.md), and the files that options name.",
    )
    harbor_python: str = _setting(
        "EVALSITE_HARBOR_PYTHON", "", "a program", "The Python that runs Harbor's agents. By default, one is found."
    )

    # Events

    webhook_urls: Annotated[list[_WebAddress], _COMMAS] = _setting(
        "EVALSITE_WEBHOOK_URLS", [], "http or https URLs, with commas", "Where [events](events.md) are sent."
    )
    webhook_secret: Annotated[str, AfterValidator(_signing_key)] = _setting(
        "EVALSITE_WEBHOOK_SECRET",
        "",
        "whsec_ and a key in base64, or any other text",
        "Signs webhooks. By default it is generated.",
    )
    hooks: Annotated[list[_Hook], _COMMAS] = _setting(
        "EVALSITE_HOOKS", [], "module:function or file.py:function, with commas", "Called with each event."
    )
    events: Annotated[list[_EventPattern], _COMMAS] = _setting(
        "EVALSITE_EVENTS", [], "kinds of event or globs, with commas", "Which events are sent. By default, all."
    )

    # The site

    url: Annotated[str, AfterValidator(public_address.origin)] = _setting(
        "EVALSITE_URL",
        "",
        "an address with no path, such as https://evals.example",
        "The address that people open [behind a proxy](security.md#behind-a-tls-proxy).",
    )
    proxies: Annotated[list[_Network] | None, _COMMAS] = _setting(
        "EVALSITE_PROXIES",
        None,
        "addresses or networks such as 10.0.0.0/8, with commas",
        "Whose forwarded headers are believed. By default, the loopback address if `EVALSITE_URL` is set. Empty is "
        "nobody's.",
    )
    allowed_hosts: Annotated[list[_Host], _COMMAS] = _setting(
        "EVALSITE_ALLOWED_HOSTS",
        [],
        "host names with no scheme or port, with commas",
        "Further names that requests may be addressed to.",
    )
    secret_key: str = _setting("EVALSITE_SECRET_KEY", "", "any text", "Signs sessions. By default it is generated.")
    token: str = _setting("EVALSITE_TOKEN", "", "an API token", "For [`evalsite run --server`](api.md).")
    log_level: _Level = _setting(
        "EVALSITE_LOG_LEVEL", "WARNING", "DEBUG, INFO, WARNING, ERROR or CRITICAL", "The level of Evalsite's own log."
    )

    @field_validator("*", mode="before")
    @classmethod
    def _blank_is_the_default(cls, value: object, about: ValidationInfo) -> object:
        if not isinstance(value, str):
            return value
        if not value.strip() and about.field_name != "proxies":
            raise PydanticUseDefault
        return value.strip()


FIELDS = {str(field.alias): field for field in Configuration.model_fields.values()}
