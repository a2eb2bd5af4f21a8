"""Builders for tasks of the kinds that `tests.factories` does not write."""

from pathlib import Path

import yaml

from tests.factories import write_task

IMAGE = "debian:bookworm-slim"
CLIENT = {
    "build": {"dockerfile": "Dockerfile"},
    "image": "${T_BENCH_TASK_DOCKER_CLIENT_IMAGE_NAME}",
    "container_name": "${T_BENCH_TASK_DOCKER_CLIENT_CONTAINER_NAME}",
    "command": ["sh", "-c", "sleep infinity"],
    "environment": ["TEST_DIR=${T_BENCH_TEST_DIR}"],
    "volumes": ["${T_BENCH_TASK_LOGS_PATH}:${T_BENCH_CONTAINER_LOGS_PATH}"],
}
# Answers every request on port 80, or on the address given as its argument, with the file /answer or with "hello".
WEB_SERVER = r"""
use IO::Socket::INET; $| = 1; alarm 1800;
my $door = IO::Socket::INET->new(LocalAddr => $ARGV[0] || "0.0.0.0:80", Listen => 64, ReuseAddr => 1) or die $!;
print "port ", $door->sockport, "\n"; open my $up, ">", "/up";
while (my $client = $door->accept) {
  while (<$client>) { last if /^\r?$/ }
  print $client "HTTP/1.0 200 OK\r\n\r\n", -e "/answer" ? `cat /answer` : "hello\n";
}
"""
# `get HOST PORT` asks directly, and `via HOST PORT` through the proxy that the variables name.
FETCH = r"""
ask() { timeout "${PATIENCE:-20}" bash -c 'exec 3<>/dev/tcp/$0/$1 && printf "$2" >&3 && cat <&3' "$@" 2>/dev/null; }
get() { ask "$1" "${2:-80}" 'GET / HTTP/1.0\r\n\r\n'; }
proxied() { local at=${http_proxy#http://}; ask "${at%:*}" "${at#*:}" "$1"; }
via() { proxied "GET http://$1:$2/ HTTP/1.0\r\n\r\n"; }
tunnel() { proxied "CONNECT $1:$2 HTTP/1.1\r\n\r\nGET / HTTP/1.0\r\n\r\n"; }
reaches() { get "$@" | grep -q hello; }
blocked() { ! PATIENCE=2 reaches "$@"; }
"""


def write_all(folder, tasks, write=write_task):
    for name, options in tasks.items():
        write(folder, name, **options)
    return folder


def with_compose(document, **options):
    files = {"environment/docker-compose.yaml": yaml.safe_dump(document), **options.pop("files", {})}
    return {"files": files, **options}


def web_service(**settings):
    healthy = {"test": ["CMD", "test", "-e", "/up"], "interval": "300ms", "retries": 200}
    return {"image": IMAGE, "command": ["perl", "-e", WEB_SERVER.replace("$", "$$")], "healthcheck": healthy} | settings


def summary_if(condition):
    """What pytest prints at its end, for one test."""
    return f"{condition} && r=PASSED || r=FAILED; echo '=== short test summary info ==='; echo $r tests/t.py::test_it"


def write_terminal_bench_task(root, name, solve="touch /app/done", test=None, settings=None, dockerfile="", files=None):
    contents = {
        "task.yaml": yaml.safe_dump({"instruction": "Create /app/done.", **(settings or {})}),
        "docker-compose.yaml": yaml.safe_dump({"services": {"client": CLIENT}}),
        "Dockerfile": f"FROM {IMAGE}\nWORKDIR /app\n{dockerfile}",
        "run-tests.sh": test or summary_if("[ -e /app/done ]"),
        "tests/given": "given",
        "solution.sh" if isinstance(solve, str) else "solution.yaml": solve
        if isinstance(solve, str)
        else yaml.dump(solve),
    } | (files or {})
    for relative, text in contents.items():
        if text is not None:
            path = Path(root, name, relative)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
    return Path(root, name)
