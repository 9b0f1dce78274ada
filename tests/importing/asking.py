"""Imports models within this process, to save time. The first argument is the package's folder."""

import re
import sys
from pathlib import Path

from shapes import inputs_of

sys.path.append(sys.argv[1])

from shakedown_import.command import answer


def ask(source, expression, shapes, **flags):
    inputs = inputs_of(shapes)
    request = {"source": str(Path(__file__).parent / source), "expression": expression}
    return answer(
        request | {"inputs": inputs, "ddp": 0, "data_parallel": 0, "autocast": ""} | flags
    )


def says(text, words):
    """An @ stands for a file of these tests and a line."""
    return re.search(r"\S*(hazardous|lossy)\.py:\d+".join(map(re.escape, words.split("@"))), text)


def report(problems):
    """Each case has its problem, or nothing."""
    wrong = [f"{name}: {problem}\n" for name, problem in problems.items() if problem]
    print(f"{''.join(wrong)}{len(problems)} models, {len(wrong)} wrong")
