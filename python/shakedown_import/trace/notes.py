"""How a workload differs from its model, and where."""

from __future__ import annotations

from collections.abc import Iterable

MOST_NAMES = 3


class Omission(str):
    """The text of a difference that leaves out one of the model's kernels or collectives."""


MASK = Omission("a padding or attention mask is left out")


def collective(name: str) -> Omission:
    return Omission(f"a collective is left out ({name})")


def listed(names: Iterable[str], most: int = MOST_NAMES) -> str:
    unique = list(dict.fromkeys(filter(None, names)))
    more = f" and {len(unique) - most} more" if len(unique) > most else ""
    return ", ".join(unique[:most]) + more


class Notes:
    def __init__(self) -> None:
        self.places: dict[str, list[str]] = {}

    def add(self, text: str, *places: str) -> None:
        self.places.setdefault(text, []).extend(places)

    def lines(self, kind: type = str) -> list[str]:
        return [
            f"{text}: {listed(places)}" if any(places) else str(text)
            for text, places in self.places.items()
            if isinstance(text, kind)
        ]
