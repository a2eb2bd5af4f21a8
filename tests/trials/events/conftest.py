import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


class Receiver(ThreadingHTTPServer):
    """Takes webhooks on loopback. It answers with `statuses` in turn, and goes on with the last."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/in/private-path"
        self.statuses = [204]
        self.requests = []  # (status given, headers, body)

    @property
    def taken(self):
        return [json.loads(body) for status, _, body in self.requests if status < 300]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        statuses = self.server.statuses
        status = statuses.pop(0) if len(statuses) > 1 else statuses[0]
        self.server.requests.append((status, dict(self.headers), self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(status)
        self.send_header("Location", self.server.url)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver():
    with Receiver() as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()
