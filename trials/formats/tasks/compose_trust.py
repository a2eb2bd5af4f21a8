"""Finds what a Compose file asks of the engine's machine. Whatever is not known to be harmless needs trust."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# Both formats mount folders of the host for logs. We give paths below this one, and mount a volume in their place.
LOG_SOURCES = "/evalsite-logs"

PRIVILEGED, SOCKET, HOST_NETWORK = "privileged mode", "the Docker socket", "host networking"
OUTSIDE_NETWORK = "a network that is not the task's own"

_HARMLESS = """
    attach blkio_config cap_drop command container_name cpu_count cpu_percent cpu_period cpu_quota
    cpu_shares cpus cpuset depends_on deploy develop dns dns_opt dns_search domainname entrypoint environment expose
    extra_hosts group_add healthcheck hostname image init labels links logging mac_address mem_limit mem_reservation
    mem_swappiness memswap_limit networks pids_limit platform ports profiles pull_policy read_only restart scale
    shm_size stdin_open stop_grace_period stop_signal storage_opt sysctls tmpfs tty ulimits user working_dir gpus
    secrets configs
""".split()  # noqa: SIM905
_HARMLESS_IN_A_BUILD = ("context", "dockerfile", "dockerfile_inline", "args", "target", "labels", "pull", "no_cache")
# Docker's default set, and those that reach no further than the container's own processes and network.
_HARMLESS_CAPABILITIES = """
    AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL MKNOD NET_BIND_SERVICE NET_RAW SETFCAP SETGID SETPCAP SETUID
    SYS_CHROOT IPC_LOCK NET_ADMIN SYS_PTRACE
""".split()  # noqa: SIM905


@dataclass(frozen=True)
class Mount:
    kind: str
    source: str
    target: str
    read_only: bool

    @property
    def is_of_logs(self) -> bool:
        return self.source.startswith(f"{LOG_SOURCES}/") and ".." not in self.source


def mount_of(entry: str | dict[str, Any]) -> Mount:
    """Read an item of a service's `volumes`, in the long form or in the short one that Compose 1 prints."""
    if isinstance(entry, dict):
        source, target = str(entry.get("source") or ""), str(entry.get("target"))
        return Mount(str(entry.get("type")), source, target, bool(entry.get("read_only")))
    source, _, rest = entry.partition(":")
    target, _, options = rest.partition(":")
    if not target.startswith(("/", "$")):
        return Mount("volume", "", source, False)
    return Mount("bind" if source.startswith((".", "/", "~")) else "volume", source, target, "ro" in options.split(","))


def needs(document: dict[str, Any], root: Path, folder: str, resolved: bool) -> list[str]:
    """What the Compose file in `folder` needs trust for. Values with variables count only once it is `resolved`."""
    return list(dict.fromkeys(_Check(root, folder, resolved).document(document)))


def against_a_policy(found: Iterable[str]) -> list[str]:
    """The needs that would let a container get around a network policy."""
    return [need for need in found if need in (PRIVILEGED, SOCKET, HOST_NETWORK, OUTSIDE_NETWORK)]


def own_path(root: Path, folder: str, path: str) -> Path | None:
    """The real path, if it lies within the task."""
    if path.startswith("~") or "://" in path or ("@" in path.partition(":")[0] and ":" in path) or "\0" in path:
        return None
    real = Path(os.path.realpath(root / folder / path))
    return real if real.is_relative_to(root.resolve()) else None


@dataclass(frozen=True)
class _Check:
    root: Path
    folder: str
    resolved: bool

    def document(self, document: dict[str, Any]) -> Iterator[str]:
        for key, section in document.items():
            if key == "services":
                for service in section.values():
                    for name, value in (service or {}).items():
                        if value and name not in _HARMLESS and not str(name).startswith("x-"):
                            yield from self._service_key(name, value)
            elif key in ("networks", "volumes", "secrets", "configs"):
                for item in (section or {}).values():
                    yield from self._resource(key, item or {})
            elif key not in ("name", "version") and not str(key).startswith("x-"):
                yield f"Compose's `{key}`"

    def _service_key(self, key: str, value: Any) -> Iterator[str]:
        if key in ("env_file", "label_file", "extends"):
            yield from self._read_by_compose(key, value)
        elif key == "volumes":
            yield from self._mounts(map(mount_of, value))
        elif key == "build":
            yield from self._build(value if isinstance(value, dict) else {"context": value})
        elif self._is_unresolved(value):
            return
        elif key == "privileged":
            if str(value).lower() != "false":
                yield PRIVILEGED
        elif key == "network_mode":
            if value not in ("none", "default") and not value.startswith("service:"):
                yield HOST_NETWORK if value == "host" else OUTSIDE_NETWORK
        elif key in ("pid", "ipc"):
            if value not in ("private", "shareable", "none") and not value.startswith("service:"):
                yield f"the host's {key} namespace"
        elif key == "cap_add":
            names = (name.upper().removeprefix("CAP_") for name in value)
            yield from (f"the capability {name}" for name in names if name not in _HARMLESS_CAPABILITIES)
        elif key == "security_opt":
            yield from (f"the security option {name}" for name in value if not name.startswith("no-new-privileges"))
        elif key == "volumes_from":
            yield from (f"the volumes of {name}" for name in value if name.startswith("container:"))
        else:
            yield f"Compose's `{key}`"

    def _read_by_compose(self, key: str, value: Any) -> Iterator[str]:
        """Compose reads these files while it resolves, so they must be judged before that, as they are written."""
        if key == "extends":
            if isinstance(value, dict) and "file" in value:
                yield "Compose's `extends` from another file"
            return
        for item in value if isinstance(value, list) else [value]:
            path = str(item.get("path") if isinstance(item, dict) else item)
            if "$" in path or not own_path(self.root, self.folder, path):
                yield f"the host's file {path}"

    def _mounts(self, mounts: Iterable[Mount]) -> Iterator[str]:
        for mount in mounts:
            if mount.kind in ("volume", "tmpfs") or mount.is_of_logs:
                continue
            if mount.kind != "bind" or self._is_outside(mount.source):
                yield SOCKET if mount.source.endswith("docker.sock") else f"a mount of the host's {mount.source}"

    def _build(self, build: dict[str, Any]) -> Iterator[str]:
        context = str(build.get("context", "."))
        if self._is_outside(context) or self._is_outside(os.path.join(context, build.get("dockerfile", ""))):  # noqa: PTH118
            yield f"a build from outside the task ({context})"
        yield from (f"Compose's `build.{key}`" for key in build if build[key] and key not in _HARMLESS_IN_A_BUILD)

    def _resource(self, kind: str, item: dict[str, Any]) -> Iterator[str]:
        custom = item.get("external") or item.get("driver_opts") or item.get("driver") not in (None, "local", "bridge")
        if kind == "networks" and custom:
            yield OUTSIDE_NETWORK
        elif kind == "networks" and item.get("ipam"):
            yield "network addresses of its own choice"
        elif custom:
            yield f"{kind} that are not the task's own"
        elif "file" in item and self._is_outside(str(item["file"])):
            yield f"the host's file {item['file']}"
        elif "environment" in item:
            yield f"{kind} from the worker's variables"

    def _is_outside(self, path: str) -> bool:
        return not self._is_unresolved(path) and not own_path(self.root, self.folder, path)

    def _is_unresolved(self, value: Any) -> bool:
        return not self.resolved and "$" in str(value)
