from tests.evalsite.accounts.people import results  # noqa: F401
