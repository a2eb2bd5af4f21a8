from contextlib import closing

import pytest

from tests.factories import write_task


@pytest.fixture(autouse=True, scope="session")
def _every_test_here_runs_containers(engine):
    pass


@pytest.fixture(scope="module")
def run_tasks(new_site, tmp_path_factory):
    """Runs many tasks as one job, which is far quicker than a job for each. Gives the site and each last attempt."""
    with closing(new_site(EVALSITE_LOG_LIMIT_MB="2", EVALSITE_ARTIFACT_LIMIT_MB="4")) as site:

        def run(tasks, *arguments, env=None):
            folder = tmp_path_factory.mktemp("tasks")
            for name, options in tasks.items():
                write_task(folder, name, **options)
            site.run("run", "-p", folder, "--job-name", folder.name, *arguments, expect=None, env=env)
            return site, {attempt["task"]: attempt for attempt in site.attempts(folder.name)}

        yield run
