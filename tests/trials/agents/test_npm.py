import base64
import hashlib
import io
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from trials.runner.agents.goose import npm

CONTENT = b"the package"


class Registry(BaseHTTPRequestHandler):
    """A private mirror, whose listing still names the public registry."""

    def do_GET(self):
        integrity = "sha512-" + base64.b64encode(hashlib.sha512(CONTENT).digest()).decode()
        versions = {v: {"dist": {"integrity": integrity, "tarball": f"{npm.DEFAULT_REGISTRY}/{v}.tgz"}} for v in "12"}
        listing = json.dumps({"versions": versions}).encode()
        files = {"/npm/@team%2Ftool": listing, "/npm/1.tgz": CONTENT, "/npm/2.tgz": b"damaged"}
        self.send_response(200 if self.headers["Authorization"] == "Bearer made-up" else 401)
        self.end_headers()
        self.wfile.write(files[self.path])

    def log_message(self, *args):
        pass


@pytest.fixture
def download(tmp_path, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Registry) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        place = f"//127.0.0.1:{server.server_port}/npm/"
        (tmp_path / "npmrc").write_text(
            f'; ours\r\n@team:registry = "http:{place}"\r\n{place}:_authToken=${{NPM_TOKEN}}'
        )
        for name in [name for name in os.environ if name.lower().startswith("npm_config_")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("NPM_CONFIG_USERCONFIG", str(tmp_path / "npmrc"))
        monkeypatch.setenv("NPM_TOKEN", "made-up")

        def fetch(version):
            npm.download("@team/tool", version, target := io.BytesIO(), lambda size: None)
            return target.read()

        yield fetch
        server.shutdown()


def test_it_uses_the_users_registry_and_login(download, monkeypatch):
    assert download("1") == CONTENT
    monkeypatch.setenv("NPM_TOKEN", "wrong")
    with pytest.raises(npm.NotFetched, match="401"):
        download("1")


@pytest.mark.parametrize(("version", "message"), [("2", "does not match"), ("3", "no version 3. Its latest: 1, 2")])
def test_a_damaged_or_absent_version_is_refused(download, version, message):
    with pytest.raises(npm.NotFetched, match=message):
        download(version)
