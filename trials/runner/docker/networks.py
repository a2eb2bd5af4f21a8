"""An engine has room for only about 30 networks, so trials share one bridge, and only a few get private networks."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from docker.errors import APIError, NotFound
from filelock import FileLock

from trials.runner.assignment import Assignment
from trials.runner.control import Deadline, ProviderError
from trials.runner.docker.engine import ATTEMPT_LABEL, INSTALLATION_LABEL, Engine, explain

Result = TypeVar("Result")

_MTU = "com.docker.network.driver.mtu"
_NO_TRAFFIC_BETWEEN_CONTAINERS = {"com.docker.network.bridge.enable_icc": "false"}
# Without an address on the bridge, the engine's own machine cannot be reached from an internal network either.
_NO_GATEWAY = {"com.docker.network.bridge.inhibit_ipv4": "true"}
_POOL_IS_EMPTY = ("non-overlapping", "fully subnetted", "Pool overlaps")
_LOOK_AGAIN_SEC = 0.5
_JOIN_RETRIES = 2


class Networks:
    def __init__(self, engine: Engine, mutex_folder: Path, limit: int) -> None:
        self._engine, self._limit = engine, limit
        self._mutex_file = mutex_folder / "networks.lock"
        self.shared = engine.prefix
        self._has_shared = False
        self._shared_at = time.monotonic()

    def on_shared(self, api: Any, work: Assignment, join: Callable[[], Result]) -> Result:
        """Run `join`, which needs the shared bridge. Another worker that thinks it idle may remove it at any time."""
        self._shared_at = time.monotonic()
        for _ in range(_JOIN_RETRIES):
            if not self._has_shared:
                self._when_there_is_room(work, lambda: self._make_shared(api))
            try:
                return join()
            except APIError as error:
                if "network" not in explain(error).lower():
                    raise
                self._has_shared = False
        self._when_there_is_room(work, lambda: self._make_shared(api))
        return join()

    def make_private(self, api: Any, work: Assignment, wanted: Mapping[str, Mapping[str, Any]]) -> None:
        """Make all of these networks or none, so that trials never each hold a part and wait for the rest."""

        def make() -> bool:
            holders = [
                network["Labels"][ATTEMPT_LABEL] for network in api.networks(filters=self._engine.of_any_attempt)
            ]
            if holders and len(holders) + len(wanted) > self._limit and str(work.attempt_id) not in holders:
                return False
            made = []
            try:
                for name, settings in wanted.items():
                    options = _engines_mtu(api) | (_NO_GATEWAY if settings.get("internal") else {})
                    labels = self._engine.labels(work.attempt_id)
                    made.append(api.create_network(name, **{"options": options, **settings}, labels=labels)["Id"])
            except APIError:
                for network in made:
                    api.remove_network(network)
                raise
            return True

        self._when_there_is_room(work, make)

    def remove_shared(self, if_idle_for_sec: float = 0) -> None:
        """The engine refuses while any worker has a container on it."""
        if time.monotonic() - self._shared_at < if_idle_for_sec:
            return
        self._shared_at = time.monotonic()
        with self._engine.client("removing a network") as api, suppress(APIError):
            api.remove_network(self.shared)
            self._has_shared = False

    def _make_shared(self, api: Any) -> bool:
        try:
            api.inspect_network(self.shared)
        except NotFound:
            options = _engines_mtu(api) | _NO_TRAFFIC_BETWEEN_CONTAINERS
            labels = {INSTALLATION_LABEL: self._engine.installation}
            api.create_network(self.shared, "bridge", options, check_duplicate=True, labels=labels)
        self._has_shared = True
        return True

    def _when_there_is_room(self, work: Assignment, make: Callable[[], bool]) -> None:
        """Our networks come free as trials end. Other people's may never do so, so the wait for those is limited."""
        patience, announced = Deadline(work.limits.build_timeout_sec), False
        while True:
            try:
                with FileLock(self._mutex_file):
                    if make():
                        return
                patience = Deadline(work.limits.build_timeout_sec)
            except APIError as error:
                if not any(words in explain(error) for words in _POOL_IS_EMPTY):
                    raise
                if patience.passed:
                    evidence = f"The engine has no network left ({explain(error)}). See `docker network ls`."
                    raise ProviderError(evidence) from None
            if not announced:
                work.recorder.say("Waiting for a network: the engine has only so many, and other trials hold them")
                announced = True
            work.stop.sleep(_LOOK_AGAIN_SEC)


def _engines_mtu(api: Any) -> dict[str, str]:
    """Only the default bridge gets the engine's --mtu, which a VPN or a cloud may need."""
    with suppress(NotFound):
        return {name: value for name, value in api.inspect_network("bridge")["Options"].items() if name == _MTU}
    return {}
