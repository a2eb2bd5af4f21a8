"""BuildKit, private registries, storage and GPUs, on a real engine."""

import base64
import json
import re
from pathlib import Path

import pytest

from tests.factories import reward_if
from tests.harness import wait_for
from tests.trials.runner.writing import IMAGE, with_compose, write_all
from trials.runner.docker import programs

# It asks for a login, and prints the one that it is given. It holds no image, only the list of platforms of `many`.
REGISTRY = r"""
use IO::Socket::INET; $| = 1; alarm 1800;
my $door = IO::Socket::INET->new(LocalAddr => "127.0.0.1", Listen => 16) or die $!;
print "port ", $door->sockport, "\n";
while (my $client = $door->accept) {
  sysread($client, my $request, 65536);
  my ($path, $login) = $request =~ /^\w+ (\S+).*^Authorization: Basic (\S+)/ms;
  print "$path $login\n" if $login;
  if ($login && $path =~ m{^/v2/many/manifests/(?!sha256:(aaaa|bbbb))}) {
    print $client "HTTP/1.1 200 OK\r\nContent-Type: application/vnd.docker.distribution.manifest.list.v2+json",
      "\r\nContent-Length: ", length $ARGV[0], "\r\nConnection: close\r\n\r\n", $request =~ /^GET/ ? $ARGV[0] : "";
    next;
  }
  print $client "HTTP/1.1 ", $login ? "404 Not Found" : "401 Unauthorized",
    "\r\nWww-Authenticate: Basic realm=\"test\"\r\nContent-Length: 0\r\nConnection: close\r\n\r\n";
}
"""
LOGIN = base64.b64encode(b"user:made-up").decode()
DIGESTS = {"amd64": "sha256:" + "a" * 64, "s390x": "sha256:" + "b" * 64}
PLATFORMS = {
    "schemaVersion": 2,
    "mediaType": "application/vnd.docker.distribution.manifest.list.v2+json",
    "manifests": [
        {
            "mediaType": "application/vnd.docker.distribution.manifest.v2+json",
            "digest": digest,
            "size": 100,
            "platform": {"os": "linux", "architecture": architecture},
        }
        for architecture, digest in DIGESTS.items()
    ],
}


@pytest.fixture(scope="module")
def registry(engine):
    server = engine.containers.run(
        IMAGE, ["perl", "-e", REGISTRY, json.dumps(PLATFORMS)], network_mode="host", detach=True
    )
    server.address = "127.0.0.1:" + wait_for(lambda: re.search(rb"port (\d+)", server.logs()))[1].decode()
    engine.api.tag(IMAGE, f"{server.address}/many", "1")  # the engine has it, but for its own platform
    yield server
    engine.api.remove_image(f"{server.address}/many:1")
    server.remove(force=True)


@pytest.fixture(scope="module")
def ran(run_folder, registry, tmp_path_factory):
    config = tmp_path_factory.mktemp("docker")
    (config / "config.json").write_text(json.dumps({"auths": {registry.address: {"auth": LOGIN}}}))
    (config / "cli-plugins").symlink_to(Path(programs.own_variables()["DOCKER_CONFIG"], "cli-plugins"))
    foreign = {"platform": "linux/s390x", "command": ["/nothing"]}
    tasks = {
        "foreign-pull": with_compose({"services": {"side": {"image": f"{registry.address}/many:1", **foreign}}}),
        "foreign-build": with_compose(
            {"services": {"side": {"build": "side", **foreign}}},
            files={"environment/side/Dockerfile": "FROM scratch\nCOPY Dockerfile /"},
        ),
        "cache-mount": {
            "dockerfile": "RUN --mount=type=cache,target=/cache touch /cache/x /built",
            "test": reward_if("[[ -e /built && ! -e /cache/x ]]"),
        },
        "private-image": {"toml": f"environment.docker_image = '{registry.address}/ready:1'"},
        "private-base": {"files": {"environment/Dockerfile": f"FROM {registry.address}/base:1"}},
        "storage": {"toml": "environment.storage = '1G'", "solve": "fallocate -l 1100M big || touch done; rm big"},
        "gpu": {"toml": "environment.gpus = 1", "test": reward_if("[ -e /dev/nvidiactl ]")},
    }
    folder = write_all(tmp_path_factory.mktemp("tasks"), tasks)
    return run_folder(folder, env={"DOCKER_CONFIG": str(config), "EVALSITE_GPUS": "1"})


def test_a_dockerfile_that_needs_buildkit_builds(ran):
    ran.check("cache-mount", "passed")


def test_a_services_platform_reaches_the_pull(ran, registry, compose):
    asked = registry.logs().decode()
    assert [name for name, digest in DIGESTS.items() if digest in asked] == ["s390x"], ran.log("foreign-pull")


def test_a_services_platform_reaches_the_build(ran, engine, compose):
    images = re.findall(r"(?:Building|Using) the image ([\w:-]+)", ran.log("foreign-build"))
    assert "s390x" in [engine.api.inspect_image(name)["Architecture"] for name in images], ran.log("foreign-build")


@pytest.mark.parametrize(("task", "repository"), [("private-image", "ready"), ("private-base", "base")])
def test_a_private_registry_gets_the_users_login(ran, registry, task, repository):
    ran.check(task, "error", "build_failed")
    assert f"/v2/{repository}/manifests/1 {LOGIN}" in registry.logs().decode()
    assert LOGIN not in ran.log(task)


def test_storage_is_limited_or_the_log_says_that_it_is_not(ran):
    assert ran["storage"]["outcome"] == ("failed" if "is not enforced" in ran.log("storage") else "passed")
    assert ran["storage"]["config"]["limits"]["storage_mb"] == 1024


def test_a_task_never_runs_without_the_gpu_that_it_asks_for(ran):
    assert ran["gpu"]["outcome"] == "passed" or "[[gpu]]" in ran["gpu"]["evidence"], ran.log("gpu")
