"""Daphne, as `evalsite serve` runs it: `python -m evalsite.web HOST PORT`."""

import os
import signal
import sys

from daphne.endpoints import build_endpoint_description_strings
from daphne.http_protocol import WebRequest
from daphne.server import Server

from evalsite.cli import set_up_django
from evalsite.server import lifeline
from trials.core.errors import Exit


def main(host: str, port: int) -> None:
    lifeline.when_parent_ends(lambda: os.kill(os.getpid(), signal.SIGTERM))
    set_up_django()

    from evalsite.asgi import application  # This import needs Django to be set up.

    # When a download fails midway, Daphne starts an error page, fails at that, and leaves the connection hanging.
    WebRequest.handle_exception = lambda request, error: request.loseConnection()

    # There is no access log, because login links would be written to it.
    server = Server(application, build_endpoint_description_strings(host=host, port=port))
    server.run()
    sys.exit(Exit.CANNOT_JUDGE if server.abort_start else Exit.DONE)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
