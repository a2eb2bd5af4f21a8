"""Holds a sandbox's containers to a network policy, and changes it between phases.

A policy is enforced by what a container is plugged into. Under an allowlist that is an internal network, whose one
way out is a proxy; a program that ignores the proxy variables reaches nothing.
"""

from collections.abc import Sequence
from functools import partial

from trials.core.outcomes import Reason
from trials.formats.tasks.spec import Network
from trials.runner.control import POLL_SEC, Deadline, Fault
from trials.runner.docker.engine import engine_faults
from trials.runner.docker.networks import Networks
from trials.runner.docker.resources import Resources
from trials.runner.scripts import source

NO_NETWORK = "none"
_PROXY_NAME = "evalsite-proxy"
_PROXY_START_SEC = 60


def proxy_variables(neighbours: Sequence[str] = ()) -> dict[str, str]:
    address, direct = f"http://{_PROXY_NAME}:3128", ",".join(["localhost", "127.0.0.1", "::1", *neighbours])
    lower = {"http_proxy": address, "https_proxy": address, "no_proxy": direct}
    return lower | {name.upper(): value for name, value in lower.items()} | {"NODE_USE_ENV_PROXY": "1"}


class NetworkPolicy:
    def __init__(self, held: Resources, networks: Networks) -> None:
        self._held, self._networks, self._api = held, networks, held.api
        self.policy: Network | None = None
        self.members: list[str] = []
        self.neighbours: list[str] = []  # the names by which services know each other
        self._own: list[str] = []  # internal networks
        self._plugged: set[str] = set()
        self._proxy = ""
        self._proxy_stays = False

    @property
    def variables(self) -> dict[str, str]:
        return proxy_variables(self.neighbours) if self._proxy else {}

    def first_network(self, policy: Network) -> str:
        """Where a lone container is to be made, so that it never has more than its policy gives."""
        self.policy = policy
        if policy.mode == "allowlist":
            self._start_proxy(policy.allowed_hosts)
        network = self._networks.shared if policy.mode == "public" else self._own[0] if self._own else NO_NETWORK
        self._plugged = {network}
        return network

    def adopt(self, members: list[str], internal_networks: list[str], policy: Network) -> None:
        """Take over services that are made but have not started."""
        self.members, self._own = members, internal_networks
        self._plugged = set(internal_networks[:1])
        self._proxy_stays = policy.mode == "allowlist"  # their variables name it for good
        self.apply(policy)

    def apply(self, policy: Network) -> None:
        if policy == self.policy:
            return
        self._held.work.recorder.say(f"Network: {policy}")
        with engine_faults("changing the network policy"):
            if self._proxy:  # and with it go the connections that it holds open
                self._held.remove_container(self._proxy)
                self._proxy = ""
            shared = {self._networks.shared} if policy.mode == "public" else set()
            self._plug(shared | (self._plugged & set(self._own)))
            if policy.mode == "allowlist" or (shared and self._proxy_stays):
                self._start_proxy(["*"] if shared else policy.allowed_hosts)
                self._plug(shared | set(self._own[:1]))
        self.policy = policy

    def _plug(self, wanted: set[str]) -> None:
        for member in self.members:
            for network in self._plugged - wanted:
                self._api.disconnect_container_from_network(member, network, force=True)
            for network in wanted - self._plugged:
                connect = partial(self._api.connect_container_to_network, member, network)
                if network in self._own:
                    connect()
                else:
                    self._networks.on_shared(self._api, self._held.work, connect)
        self._plugged = wanted

    def _start_proxy(self, hosts: list[str]) -> None:
        api, held = self._api, self._held
        image = held.minimal_image()
        if not self._own:
            self._own = list(held.make_networks(self._networks, {"allowlist": {"internal": True}}).values())
        host_config = api.create_host_config(
            network_mode=self._networks.shared,
            cap_drop=["ALL"],
            log_config={"type": "json-file"},  # the engine's own choice may be one that cannot be read back
            pids_limit=1024,
            mem_limit="1g",
            sysctls={"net.ipv4.ip_forward": "0"},  # or it could be used as a router
        )
        command = ["perl", "-e", source("proxy.pl"), "--", *hosts]
        start = partial(held.run_container, image, "proxy", command=command, user="65534", host_config=host_config)
        self._proxy = self._networks.on_shared(api, held.work, start)
        for network in self._own:
            api.connect_container_to_network(self._proxy, network, aliases=[_PROXY_NAME])
        patience = Deadline(_PROXY_START_SEC)
        while b"ready" not in (said := api.logs(self._proxy)):
            if said or patience.passed:
                raise Fault(Reason.ENVIRONMENT_FAILED, f"The allowlist's proxy did not start. {said.decode()}")
            held.work.stop.sleep(POLL_SEC / 2)
