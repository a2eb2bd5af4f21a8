"""A line for each figure: its column's tooltip, and the list under the table."""


def explanations(k: int, exclude_errors: bool) -> dict[str, tuple[str, str]]:
    """A title and an explanation for each column's name."""
    errors = "Errors are left out." if exclude_errors else "Errors count as not passed."
    return {
        "rank": ("#", "Place by score. A partial entry has none."),
        "could_be": (
            "Rank range",
            "The ranks that paired tests of all pairs leave open (Holm, 95%), however the errors turn out.",
        ),
        "score": ("Score", f"The mean of the tasks' pass rates. {errors}"),
        "interval": ("95% interval", "Where the score would lie on other tasks like these."),
        "errors": ("Errors", "Trials that could not be judged, or were cancelled after their agent had started."),
        "could_reach": ("Could reach", "The score if every error passed on its re-run."),
        "any_of": (f"pass@{k}", f"The chance that at least one of {k} trials passes. Blank if a task has fewer."),
        "all_of": (f"pass^{k}", f"The chance that all of {k} trials pass. Blank if a task has fewer."),
        "trials": ("Trials", "Finished trials. Those cancelled before their agent started are left out."),
        "server_errors": ("Server errors", "The share of trials that the model's service ended."),
        "suspects": ("Suspect", "Failed trials whose logs hint that the fault was not the model's."),
        "cost": ("Cost", "US dollars for a trial, with its retries. * Some trials recorded none, and are left out."),
        "tokens": ("Tokens", "Input and output tokens for a trial. * Some trials recorded none, and are left out."),
        "seconds": ("Time", "The mean time of a trial. * Some trials recorded none, and are left out."),
    }
