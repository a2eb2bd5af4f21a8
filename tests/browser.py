"""Playwright fixtures on the system's Chromium. Import the ones you need, `browser` and `page` at least.

`page` fails its test on any console error, and on any request that leaves the server.
`visitor` is a logged-in page on Django's live server, which has no websockets and no worker.
"""

import os
import shutil
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from evalsite.accounts import login_links, users

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]

expect.set_options(timeout=30_000)


def find_chromium():
    names = ("chromium", "chromium-browser", "google-chrome")
    return os.environ.get("EVALSITE_CHROMIUM") or next(filter(None, map(shutil.which, names)), None)


@pytest.fixture(scope="module")
def browser():
    """One for each module: Playwright keeps an event loop running, in which other modules' async tests cannot."""
    if not (program := find_chromium()):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("No chromium on PATH or in EVALSITE_CHROMIUM.")
    with pytest.MonkeyPatch.context() as patch, sync_playwright() as playwright:
        # Django takes that loop for a sign of async code, and would refuse the tests' queries.
        patch.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "true")
        chromium = playwright.chromium.launch(executable_path=program, args=QUIET)
        yield chromium
        chromium.close()


@pytest.fixture
def page(browser):
    """A test that provokes a console error checks it and takes it out of `page.problems`."""
    context = browser.new_context(viewport={"width": 1440, "height": 900})
    context.set_default_timeout(30_000)
    page = context.new_page()
    page.problems = []
    servers = []

    def leaves_the_server(url):
        if (parts := urlsplit(url)).scheme in ("data", "blob"):
            return False
        if not servers and parts.hostname in ("127.0.0.1", "localhost"):
            servers.append(parts.netloc)
        return parts.netloc not in servers

    def refuse(route):
        page.problems.append(f"request to {route.request.url}")
        route.abort()

    def note_error(message):
        # htmx logs these two when a newer request replaces one that is under way, and others for real faults.
        if message.type == "error" and not message.text.startswith(("htmx:afterRequest", "htmx:sendAbort")):
            page.problems.append(message.text)

    context.route(leaves_the_server, refuse)
    page.on("websocket", lambda socket: leaves_the_server(socket.url) and page.problems.append(socket.url))
    page.on("console", note_error)
    page.on("pageerror", lambda error: page.problems.append(str(error)))
    yield page
    problems = list(page.problems)
    context.close()
    assert problems == [], problems


@pytest.fixture
def visitor(live_server, page):
    """`visitor.visit("/jobs/")` opens a page of the live server."""
    page.visit = lambda path: page.goto(live_server.url + path)
    page.visit(f"/?token={login_links.new_token(users.owner())}")
    return page
