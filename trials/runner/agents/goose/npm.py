"""Downloads a package from the registry that the user's npm would use, without needing Node."""

import base64
import hashlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import IO
from urllib.parse import quote

import requests

DEFAULT_REGISTRY = "https://registry.npmjs.org"
_TIMEOUT_SEC = 60


class NotFetched(Exception):
    pass


def download(package: str, version: str, target: IO[bytes], on_progress: Callable[[int], None]) -> None:
    """Write the package's .tgz, checked against the registry's digest."""
    config = _config()
    registry = config.get(f"{package.partition('/')[0]}:registry") or config.get("registry") or DEFAULT_REGISTRY
    try:
        versions = _get(f"{registry.rstrip('/')}/{quote(package, safe='@')}", config).json()["versions"]
        if version not in versions:
            raise NotFetched(f"{package} has no version {version}. Its latest: {', '.join(list(versions)[-8:])}.")
        dist = versions[version]["dist"]
        algorithm, _, wanted = dist["integrity"].split()[0].partition("-")
        digest = hashlib.new(algorithm)
        # A mirror's listing may still name the public registry, so the address is rewritten, as npm does.
        with _get(dist["tarball"].replace(DEFAULT_REGISTRY, registry.rstrip("/"), 1), config) as answer:
            for chunk in answer.iter_content(1 << 20):
                target.write(chunk)
                digest.update(chunk)
                on_progress(target.tell())
    except (OSError, ValueError, KeyError) as error:
        raise NotFetched(f"{package} could not be downloaded: {error}") from None
    if base64.b64encode(digest.digest()).decode() != wanted:
        raise NotFetched(f"The download of {package} does not match the registry's digest.")
    target.seek(0)


def _get(url: str, config: dict[str, str]) -> requests.Response:
    headers = {"Accept": "application/vnd.npm.install-v1+json, */*"}
    for name, value in config.items():
        place, _, kind = name.rpartition(":")
        scheme = {"_authToken": "Bearer", "_auth": "Basic"}.get(kind)
        if scheme and place and url.partition(":")[2].startswith(f"{place.rstrip('/')}/"):
            headers["Authorization"] = f"{scheme} {value}"
    proxy = config.get("https-proxy") or config.get("proxy")
    answer = requests.get(
        url,
        headers=headers,
        stream=True,
        timeout=_TIMEOUT_SEC,
        verify=config.get("cafile") or True,
        proxies={"all": proxy} if proxy else None,
    )
    answer.raise_for_status()
    return answer


def _config() -> dict[str, str]:
    prefix = "npm_config_"
    variables = {
        name.lower().removeprefix(prefix).replace("_", "-"): value
        for name, value in os.environ.items()
        if name.lower().startswith(prefix) and value
    }
    files = [Path(npm).parent.parent / "etc/npmrc"] if (npm := shutil.which("npm")) else []
    files.append(Path(variables.get("userconfig", "~/.npmrc")).expanduser())
    config = {}
    for file in filter(Path.is_file, files):
        for line in file.read_text(encoding="utf-8-sig", errors="replace").splitlines():
            name, equals, value = (part.strip() for part in line.partition("="))
            if equals and not name.startswith((";", "#")):
                config[name] = os.path.expandvars(value.strip("\"'"))
    return config | variables
