import re
from pathlib import Path

import pytest

PROJECT = Path(__file__).resolve().parent.parent
MOST_MODULES = 12
# Django wants one module for each command and each migration.
FLAT_BY_NECESSITY = ("commands", "migrations")


@pytest.mark.parametrize("app", ["evalsite", "trials", "leaderboards"])
def test_no_package_has_too_many_loose_modules(app):
    packages = [
        file.parent for file in (PROJECT / app).rglob("__init__.py") if file.parent.name not in FLAT_BY_NECESSITY
    ]
    sizes = {package.relative_to(PROJECT): len(list(package.glob("*.py"))) - 1 for package in packages}
    assert sizes
    assert {package: size for package, size in sizes.items() if size > MOST_MODULES} == {}


def test_links_between_the_docs_lead_to_a_file_and_a_heading():
    def headings(page):
        found = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in found}

    for page in [*PROJECT.glob("*.md"), *PROJECT.glob("docs/*.md")]:
        for name, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name}: {name}"
            assert not heading or heading in headings(target), f"{page.name}: {name}#{heading}"
