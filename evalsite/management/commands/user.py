import sys
from argparse import ArgumentParser
from typing import Any

from django.contrib.auth.models import User

from evalsite.accounts import users
from evalsite.conf.roles import GRANTABLE, granted_to
from evalsite.management.base import EvalsiteCommand

_ACTIONS = {
    "add": "add an account, and print its password",
    "role": "change an account's role",
    "password": "give an account a new password, and print it",
    "unlock": "forget an account's failed logins",
    "disable": "end an account's sessions, and stop its logins and tokens",
    "enable": "let a disabled account log in again",
    "remove": "delete an account, and revoke its tokens and the links that it shared",
}


class Command(EvalsiteCommand):
    help = "Manage accounts."

    def add_arguments(self, parser: ArgumentParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        actions.add_parser("list", help="list the accounts")
        parsers = {action: actions.add_parser(action, help=meaning) for action, meaning in _ACTIONS.items()}
        for each in parsers.values():
            each.add_argument("name", metavar="NAME")
        parsers["add"].add_argument("--role", choices=GRANTABLE, default="viewer", help="default: viewer")
        parsers["role"].add_argument("role", choices=GRANTABLE)
        for action in ("add", "password"):
            parsers[action].add_argument(
                "--password-stdin", action="store_true", help="read the password from standard input instead"
            )

    def handle(self, *args: Any, action: str, name: str = "", **options: Any) -> None:
        given = sys.stdin.readline().rstrip("\r\n") if options.get("password_stdin") else None
        made = None
        match action:
            case "list":
                users.owner()
                for user in User.objects.order_by("username"):
                    state = "" if user.is_active else "\tdisabled"
                    self.stdout.write(f"{user.username}\t{granted_to(user).label}{state}")
            case "add":
                made = users.add(name, GRANTABLE[options["role"]], given)
            case "password":
                made = users.set_password(users.find(name), given)
            case "role":
                users.set_role(users.find(name), GRANTABLE[options["role"]])
            case "unlock":
                users.unlock(users.find(name))
            case "disable" | "enable":
                users.set_enabled(users.find(name), action == "enable")
            case "remove":
                users.remove(users.find(name))
        if made and given is None:
            self.stderr.write(f"The password of {users.normal_name(name)}, shown only now:", style_func=str)
            self.stdout.write(made)
