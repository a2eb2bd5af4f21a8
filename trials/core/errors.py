class InputError(Exception):
    """What was asked cannot be done. The message is for the person who asked, and names the cause."""


class NotAllowed(InputError):
    """It could be done, but not in the role of the person who asked."""
