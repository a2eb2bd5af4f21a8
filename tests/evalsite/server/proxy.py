"""Debian's nginx with a self-signed certificate, set up by the text in docs/proxy.md."""

import re
import shutil
import socket
import subprocess
from contextlib import contextmanager

from tests.conftest import missing
from tests.harness import PROJECT, wait_for


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def nginx(folder, port, web_ports):
    """Yields the certificate's path."""
    program = shutil.which("nginx") or shutil.which("/usr/sbin/nginx") or missing("There is no nginx.")
    making = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -keyout key.pem -out cert.pem"
    naming = "-subj /CN=localhost -addext subjectAltName=DNS:localhost"
    subprocess.run(["openssl", *making.split(), *naming.split()], cwd=folder, check=True, capture_output=True)

    site = re.search(r"```nginx\n(.*?)```", (PROJECT / "docs/proxy.md").read_text(), re.DOTALL)[1]
    site = site.replace("listen 443", f"listen 127.0.0.1:{port}").replace("/etc/ssl/evalsite", str(folder))
    site = site.replace("server 127.0.0.1:8000;", " ".join(f"server 127.0.0.1:{web};" for web in web_ports))
    scratch = " ".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    frame = "daemon off; master_process off; pid nginx.pid; events {}"
    (folder / "nginx.conf").write_text(f"{frame} http {{ access_log off; {scratch}\n{site} }}")
    process = subprocess.Popen([program, "-p", folder, "-c", "nginx.conf", "-e", "stderr"])
    try:
        wait_for(lambda: process.poll() is not None or listens(port))
        assert process.poll() is None
        yield folder / "cert.pem"
    finally:
        process.terminate()
        process.wait()
