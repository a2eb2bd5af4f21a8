from argparse import ArgumentParser
from typing import Any

from evalsite.accounts import tokens, users
from evalsite.conf.roles import GRANTABLE, Role, role_of
from evalsite.management.base import EvalsiteCommand
from evalsite.models import ApiToken
from trials.core.errors import InputError


class Command(EvalsiteCommand):
    help = "Manage API tokens."

    def add_arguments(self, parser: ArgumentParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        actions.add_parser("list", help="list everyone's tokens")
        add = actions.add_parser("add", help="make a token, and print it")
        for each in (add, actions.add_parser("revoke", help="delete a token")):
            each.add_argument("name", metavar="NAME", help="what the token is for, such as nightly-ci")
            each.add_argument("--user", default=users.OWNER_NAME, help="whose it is (default: %(default)s)")
        add.add_argument("--role", choices=GRANTABLE, help="default: operator, or viewer for a viewer")
        add.add_argument("--days", type=int, metavar="N", help="expire after so many days (default: never)")

    def handle(self, *args: Any, action: str, name: str = "", **options: Any) -> None:
        if action == "list":
            for token in ApiToken.objects.select_related("user"):
                expiry = f"\tuntil {token.expires_at:%Y-%m-%d}" if token.expires_at else ""
                self.stdout.write(f"{token.name}\t{token.user}\t{token.get_role_display()}{expiry}")
            return
        user = users.find(options["user"])
        if action == "add":
            usual = Role.OPERATOR if role_of(user) >= Role.OPERATOR else Role.VIEWER
            self.stdout.write(tokens.create(user, name, GRANTABLE.get(options["role"], usual), options["days"]))
        elif found := user.api_tokens.filter(name=name).first():
            tokens.revoke(found)
        else:
            raise InputError(f"{user} has no token {name!r}. `evalsite token list` shows them all.")
