"""The part of `shakedown import` that runs in the user's Python.

`command` is the entry point, and `reply` runs the stages. A subpackage imports only from those
before it: `trace`, `model`, `graph`, `idioms`, `rules`, `translate`, `hazards`.
"""


class Refusal(Exception):
    """Why there is no workload, in words for the user."""
