"""Tells webhooks and Python hooks what jobs and trials do.

A change of state only writes its event down, in its own transaction (`outbox`). Workers deliver it afterwards
(`trials.worker.background.event_delivery`), so a restart loses none and no receiver can hold up a verdict.
"""
