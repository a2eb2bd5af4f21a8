import os
import shutil
from contextlib import closing

import pytest
from platformdirs import user_cache_path

from tests.harness import PROJECT
from tests.model_server import ModelServer
from tests.trials.agents.relay import relayed

# Goose and Harbor's environment are fetched once for all tests, and for later runs.
CACHE = os.environ.get("EVALSITE_AGENT_CACHE") or str(user_cache_path("evalsite-tests"))
STARTER = PROJECT / "trials/starter/count-server-errors"
SOLUTION = (STARTER / "solution/solve.sh").read_text().partition("\n")[2]


def copy_starter(folder, dockerfile=""):
    task = shutil.copytree(STARTER, folder / STARTER.name)
    with (task / "environment/Dockerfile").open("a") as file:
        file.write(dockerfile)
    return task


def steps_of(site, attempt):
    rows = site.query("SELECT data FROM trials_step WHERE attempt_id = ? ORDER BY number", attempt["id"])
    return [row["data"] for row in rows]


def by_model(site):
    return {attempt["model"].partition("/")[2]: attempt for attempt in site.attempts()}


@pytest.fixture(scope="module")
def agent_site(new_site, engine):
    with closing(new_site(EVALSITE_AGENT_CACHE=CACHE)) as site:
        yield site


@pytest.fixture(scope="module")
def server(engine):
    """A scripted model server. Containers reach it at `inside_url`."""
    with closing(ModelServer()) as made, relayed(engine, made) as made.inside_url:
        yield made
