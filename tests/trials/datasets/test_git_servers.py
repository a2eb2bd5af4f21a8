"""Datasets from real git servers, with what their repositories only point to."""

import shutil
from contextlib import closing
from dataclasses import replace

import pytest

from tests.conftest import missing
from tests.factories import write_task
from tests.servers import NotInstalled
from tests.trials.datasets.conftest import commit, git
from tests.trials.datasets.git_servers import PASSWORD, USER, HttpsGit, SshGit
from trials.core.errors import InputError
from trials.datasets import sources, versions
from trials.datasets.public_datasets import PUBLIC_DATASETS
from trials.storage import task_files

pytestmark = pytest.mark.django_db


@pytest.fixture(autouse=True)
def own_git_settings(tmp_path, monkeypatch):
    for name in ("GIT_SSL_CAINFO", "GIT_SSL_NO_VERIFY", "GIT_ASKPASS", "SSH_ASKPASS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def made(server, *arguments):
    try:
        return closing(server(*arguments))
    except NotInstalled as error:
        missing(str(error))


@pytest.fixture
def https(tmp_path):
    """The URL of the repository, for a user whose git trusts the server and has the login stored."""
    with made(HttpsGit, tmp_path) as server:
        (tmp_path / "logins").write_text(f"https://{USER}:{PASSWORD}@{server.address}\n")
        git(tmp_path, "config", "--global", "http.sslCAInfo", server.certificate)
        git(tmp_path, "config", "--global", "credential.helper", f"store --file {tmp_path}/logins")
        yield f"https://{server.address}/repository"


@pytest.fixture(scope="module")
def ssh():
    with made(SshGit) as server:
        yield server.start()


def names(added):
    return [task.name for task in added.version.tasks.all()]


def stored(added, task, path):
    return task_files.local_copy(added.version.tasks.get(name=task).digest) / path


def check_adding_and_syncing(url, repository):
    first = git(repository, "rev-parse", "v1").strip()
    added = versions.add(f"{url}#{first[:9]}:tasks", "set")
    assert (names(added), added.version.commit) == (["one", "two"], first)
    assert names(versions.sync(added.version.dataset, "main")) == ["three", "two"]
    assert not versions.sync(added.version.dataset).is_new
    write_task(repository / "tasks", "four")
    last = commit(repository)
    synced = versions.sync(added.version.dataset)
    assert (names(synced), synced.version.number, synced.version.commit) == (["four", "three", "two"], 3, last)


def test_a_private_repository_over_https(https, repository):
    check_adding_and_syncing(https, repository)


def test_a_missing_login_or_an_unknown_certificate_is_named(https, repository, tmp_path):
    (tmp_path / "logins").unlink()
    with pytest.raises(InputError, match="could not read Username"):
        versions.add(https)
    with pytest.raises(InputError, match="Authentication failed") as refused:
        versions.add(https.replace("//", f"//{USER}:wrong-password@"))
    assert "wrong-password" not in str(refused.value)
    (tmp_path / "gitconfig").unlink()
    with pytest.raises(InputError, match="certificate"):
        versions.add(https)


def test_a_password_in_the_url_is_used_and_not_kept(https, repository, tmp_path):
    git(tmp_path, "config", "--global", "--unset", "credential.helper")
    write_task(repository, ".", files={"instruction.md": None}).joinpath("instruction.md").symlink_to(".git/config")
    commit(repository)
    url = https.replace("//", f"//{USER}:{PASSWORD}@")
    added = versions.add(f"{url}#:tasks")
    assert (names(added), PASSWORD in added.version.source) == (["three", "two"], False)
    with pytest.raises(InputError, match=r"instruction\.md is missing"):
        versions.add(url)


@pytest.mark.parametrize("form", ["ssh://{login}@127.0.0.1:{port}{path}", "{login}@127.0.0.1:{path}"])
def test_a_private_repository_over_ssh(ssh, repository, monkeypatch, form):
    monkeypatch.setenv("GIT_SSH_COMMAND", ssh.client())
    check_adding_and_syncing(form.format(login=ssh.login, port=ssh.port, path=repository), repository)


@pytest.mark.parametrize(
    ("client", "cause"),
    [({"key": "stranger"}, "Permission denied"), ({"known_hosts": "none"}, "Host key verification")],
)
def test_ssh_fails_with_its_cause_and_never_asks(ssh, repository, monkeypatch, client, cause):
    monkeypatch.setenv("GIT_SSH_COMMAND", ssh.client(**client))
    with pytest.raises(InputError, match=cause):
        versions.add(f"{ssh.login}@127.0.0.1:{repository}")


def test_lfs_files_are_fetched_or_refused_by_name(https, repository, monkeypatch):
    shutil.which("git-lfs") or missing("git-lfs is not installed.")
    git(repository, "lfs", "install", "--local", "--skip-repo")
    git(repository, "lfs", "track", "*.csv")
    (repository / "tasks/two/environment/rows.csv").write_text("a,b\n1,2\n")
    commit(repository)
    for source in (https, f"{https}#:tasks"):
        assert stored(versions.add(source), "two", "environment/rows.csv").read_text() == "a,b\n1,2\n"

    which = shutil.which
    monkeypatch.setattr(shutil, "which", lambda name: None if name == "git-lfs" else which(name))
    [problem] = versions.add(https, "without-lfs").version.problems
    assert (problem["task"], problem["file"]) == ("tasks/two", "environment/rows.csv")


def add_submodule(repository, url, path, commit_id):
    git(repository, "config", "--file", ".gitmodules", f"submodule.{path}.path", path)
    git(repository, "config", "--file", ".gitmodules", f"submodule.{path}.url", url)
    git(repository, "update-index", "--add", "--cacheinfo", f"160000,{commit_id},{path}")
    git(repository, "add", ".gitmodules")
    git(repository, "commit", "-m", "submodule")


def test_only_submodules_within_tasks_are_fetched_and_never_from_this_machine(https, repository, tmp_path):
    library = tmp_path / "library"
    git(tmp_path, "init", library)
    (library / "code.c").write_text("pinned")
    pinned = commit(library)
    (library / "code.c").write_text("later")
    commit(library)
    add_submodule(repository, "../library", "tasks/two/environment/library", pinned)
    add_submodule(repository, "../no-such-repository", "tools", pinned)
    assert stored(versions.add(https), "two", "environment/library/code.c").read_text() == "pinned"
    add_submodule(repository, f"file://{library}", "tasks/three/environment/library", pinned)
    with pytest.raises(InputError, match="transport 'file' not allowed"):
        versions.add(https)


def test_terminal_bench_core_is_its_80_tasks_and_no_others(repository, monkeypatch):
    [core] = [public for public in PUBLIC_DATASETS if public.name == "terminal-bench-core"]
    assert len(core.tasks) == 80
    for name in core.tasks:
        write_task(repository / "tasks", name)
    whole = replace(core, source=f"file://{repository}#{commit(repository)}:tasks")
    lacking = replace(core, source=f"file://{repository}#v1:tasks")
    monkeypatch.setattr(sources, "PUBLIC_DATASETS", [whole, lacking])
    added = versions.add(whole.source)
    assert set(names(added)) == core.tasks
    assert not versions.sync(added.version.dataset).is_new
    with pytest.raises(InputError, match="lacks blind-maze-explorer-5x5"):
        versions.add(lacking.source)
