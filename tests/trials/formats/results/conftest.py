from tests.trials.importing.conftest import load, storage  # noqa: F401
