"""Lets agents in containers reach the scripted model server, which listens on this machine's loopback.

Trials cannot reach other containers, and the engine may have a network namespace of its own. So a container on the
engine's host network listens at the bridge's gateway address, and passes each connection on through a unix socket.
"""

import re
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.harness import wait_for

_FORWARD = r"""
use IO::Select; use IO::Socket::INET; use IO::Socket::UNIX;
$| = 1; $SIG{CHLD} = "IGNORE"; $SIG{ALRM} = sub { exit }; alarm 3600;
my $door = IO::Socket::INET->new(LocalAddr => $ARGV[0], Listen => 128) or die $!;
print "port ", $door->sockport, "\n";
while (1) {
  my $agent = $door->accept or next;
  next if fork;
  my $server = IO::Socket::UNIX->new(Peer => "/relay/models") or exit;
  my $both = IO::Select->new($agent, $server);
  while (my @ready = $both->can_read) {
    for my $from (@ready) {
      sysread($from, my $data, 65536) or exit;
      print { $from == $agent ? $server : $agent } $data;
    }
  }
  exit;
}
"""


@contextmanager
def relayed(engine, server):
    """The server's base URL, as a container sees it."""
    bridge = engine.networks.get("bridge").attrs["IPAM"]["Config"][0]
    gateway = bridge.get("Gateway") or bridge["Subnet"].partition("/")[0].removesuffix("0") + "1"
    with tempfile.TemporaryDirectory() as folder:
        server.listen_on(Path(folder, "models"))
        relay = engine.containers.run(
            "debian:bookworm-slim",
            ["perl", "-e", _FORWARD, gateway],
            network_mode="host",
            volumes=[f"{folder}:/relay"],
            detach=True,
        )
        try:
            port = wait_for(lambda: re.search(rb"port (\d+)", relay.logs()), 30, "the relay")[1].decode()
            yield f"http://{gateway}:{port}/v1"
        finally:
            relay.remove(force=True)
