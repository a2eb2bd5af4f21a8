"""Servers that offer the repositories in a folder over HTTPS and over SSH, on loopback."""

import base64
import getpass
import json
import os
import socket
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tests.servers import Server, free_ports, program

USER, PASSWORD = "reader", "made-up-password"


class HttpsGit(ThreadingHTTPServer):
    """Git's own http-backend and the download half of the LFS batch API, behind a login."""

    def __init__(self, root):
        self.root, self.certificate, key = root, root / "certificate.pem", root / "key.pem"
        options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 -subj /CN=127.0.0.1"
        files = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", self.certificate]
        subprocess.run([program("openssl"), *options.split(), *files], check=True, capture_output=True)
        super().__init__(("127.0.0.1", 0), _Handler)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(self.certificate, key)
        self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.address = f"127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        login = "Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
        repository, is_lfs, rest = self.path.partition(".git/info/lfs/objects/")
        if self.headers.get("Authorization") != login:
            self._send(401, {"WWW-Authenticate": 'Basic realm="git"'}, b"")
        elif not is_lfs:
            self._run_git(body)
        elif rest == "batch":
            objects = json.loads(body)["objects"]
            for item in objects:
                address = f"https://{self.server.address}{self.path.removesuffix('batch')}{item['oid']}"
                item["actions"] = {"download": {"href": address, "header": {"Authorization": login}}}
            self._send(200, {"Content-Type": "application/vnd.git-lfs+json"}, json.dumps({"objects": objects}).encode())
        else:
            found = list(Path(f"{self.server.root}{repository}/.git/lfs").rglob(rest))
            self._send(200 if found else 404, {}, found[0].read_bytes() if found else b"")

    do_POST = do_GET

    def _run_git(self, body):
        path, _, query = self.path.partition("?")
        env = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.server.root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
        }
        answer = subprocess.run(["git", "http-backend"], input=body, env=env, capture_output=True).stdout
        head, _, content = answer.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        self._send(int(headers.pop("Status", "200")[:3]), headers, content)

    def _send(self, status, headers, content):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass


class SshGit(Server):
    """OpenSSH, which lets the key named `known` run git's commands and nothing else."""

    def __init__(self):
        sshd, keygen = program("sshd", "/usr/sbin"), program("ssh-keygen")
        super().__init__()
        for name in ("host", "known", "stranger"):
            subprocess.run([keygen, "-q", "-t", "ed25519", "-N", "", "-f", self.folder / name], check=True)
        if os.geteuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)  # as root, sshd does not start without it
        [self.port] = free_ports(1)
        self.login = getpass.getuser()
        (self.folder / "sshd_config").write_text(
            f"ListenAddress 127.0.0.1:{self.port}\nHostKey {self.folder}/host\nPidFile none\nStrictModes no\n"
            f"AuthorizedKeysFile {self.folder}/known.pub\nPasswordAuthentication no\nKbdInteractiveAuthentication no\n"
            'DisableForwarding yes\nForceCommand git-shell -c "$SSH_ORIGINAL_COMMAND"\n'
        )
        (self.folder / "known_hosts").write_text(f"[127.0.0.1]:{self.port} {(self.folder / 'host.pub').read_text()}")
        self.command = [sshd, "-D", "-e", "-f", self.folder / "sshd_config"]

    def client(self, key="known", known_hosts="known_hosts"):
        """The ssh command of a user who has this key."""
        files = f"-F /dev/null -i {self.folder / key} -o UserKnownHostsFile={self.folder / known_hosts}"
        return f"ssh {files} -o IdentitiesOnly=yes -o IdentityAgent=none -o Port={self.port}"

    def probe(self):
        socket.create_connection(("127.0.0.1", self.port)).close()
