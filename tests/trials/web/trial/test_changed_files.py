"""The list of changed files, from real containers."""

from contextlib import closing

import pytest

from tests.factories import write_task
from trials.runner.changes import MAX_PATHS

KEY = "sk-made-up-0123456789abcdef"
SET_UP = "mkdir /opt/agent; touch /opt/agent/program /opt/agent/scratch"
WORK = {
    "tidy": "rm /etc/issue; echo 2 > old; mkdir -p new/deep empty; touch new/deep/é $MY_API_KEY /logs/agent/own"
    "; rm /opt/agent/scratch",
    "busy": f"mkdir /a; cd /a; touch $(seq {MAX_PATHS + 5}) /app/done",
}


@pytest.fixture(scope="module")
def changes(new_site, engine, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tasks")
    for name, work in WORK.items():
        write_task(folder, name, dockerfile="RUN echo 1 > old", files={"instruction.md": work})
    with closing(new_site(EVALSITE_LIST_CHANGES="true")) as site:
        options = ["--ak", "run=bash $EVALSITE_INSTRUCTION_FILE", "--ak", f"setup={SET_UP}"]
        site.run("run", "-p", folder, "-a", "command", "-a", "oracle", *options, "--ae", f"MY_API_KEY={KEY}")
        attempts = site.attempts()
    assert [attempt["changes"] for attempt in attempts if attempt["agent"] == "oracle"] == [{}, {}]
    return {attempt["task"]: attempt["changes"] for attempt in attempts if attempt["agent"] == "command"}


def test_only_the_agents_own_changes_are_listed_and_keys_are_masked(changes):
    listed = {file["path"]: file["change"] for file in changes["tidy"]["files"]}
    expected = {
        "/app/old": "modified",
        "/etc/issue": "deleted",
        "/app/new/deep/é": "added",
        "/app/empty": "added",
        "/opt/agent/scratch": "deleted",
    }
    [masked] = listed.keys() - expected.keys()
    assert listed == expected | {masked: "added"}
    assert masked.startswith("/app/")
    assert KEY not in masked
    assert changes["tidy"]["earlier"] == 1


def test_a_long_list_is_capped_with_the_working_folder_first(changes):
    busy = changes["busy"]
    assert (len(busy["files"]), busy["count"], busy["files"][0]["path"]) == (MAX_PATHS, MAX_PATHS + 6, "/app/done")
