from argparse import ArgumentParser
from typing import Any

from evalsite.accounts import login_links, users
from evalsite.management.base import EvalsiteCommand
from trials.core.errors import InputError
from trials.events import activity


class Command(EvalsiteCommand):
    help = "Print a link that logs you in. It works once, within an hour."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("name", nargs="?", default=users.OWNER_NAME, metavar="USER", help="default: %(default)s")

    def handle(self, *args: Any, name: str, **options: Any) -> None:
        user = users.find(name)
        if not user.is_active:
            raise InputError(f"{user} is disabled. Name another user, or run `evalsite user enable {user}`.")
        link = login_links.new_link(user)
        activity.record("created", f"a login link for user {user}")
        self.stdout.write(link)
