"""Text whose words are as skewed as real ones: a few are everywhere, and most are rare."""

import itertools
import random
from functools import cache

_COMMONEST = "the to in test a of error is self return and import for file not if none line passed def src python"
_JOINTS = {" ": 24, "_": 3, ".": 3, "(": 2, ") ": 2, " = ": 1, ", ": 2, "\n    ": 4}
_LONGEST = 12_000
STEM, WIDEST_STEM = "test", "import"
"""Two of the commonest words, with which many others begin, as names in code do."""


@cache
def vocabulary():
    """Commonest first. A word's share falls with its rank, by Zipf's law."""
    draw = random.Random(0)
    invented = ("".join(draw.choices("etaoinshrdlucmfwypvbgk", k=draw.randint(4, 10))) for _ in range(50_000))
    words = list(dict.fromkeys([*_COMMONEST.split(), *invented]))
    words[700:702] = ["naïve", "→"]
    words[1000:1500] = [STEM + word for word in words[1000:1500]]
    words[2000:4000] = [WIDEST_STEM + word for word in words[2000:4000]]
    return words


@cache
def _corpus(code):
    draw, words = random.Random(code), vocabulary()
    picked = draw.choices(words, [1 / rank for rank in range(1, len(words) + 1)], k=600_000)
    if not code:
        return " ".join(picked)
    joints = draw.choices(list(_JOINTS), list(_JOINTS.values()), k=len(picked))
    return "".join(itertools.chain.from_iterable(zip(picked, joints, strict=True)))


def _passage(corpus, draw, median):
    size = min(_LONGEST, int(draw.lognormvariate(0, 1) * median) + 1)
    start = corpus.find(" ", int(draw.random() * (len(corpus) - 2 * _LONGEST))) + 1
    return corpus[start : corpus.find(" ", start + size)]


def prose(draw, median):
    """Whole words. Half of all passages are longer than `median` characters, and a few are far longer."""
    return _passage(_corpus(False), draw, median)


def code(draw, median):
    return _passage(_corpus(True), draw, median)
