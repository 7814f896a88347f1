"""What a paper calls a method, an environment or a setting: with no modules, and no paths."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from epg.core.settings import as_text
from epg.runs.thetas import shipped
from epg.runs.thetas.theta_file import LEARNED_ON, Theta

SPELLINGS = {  # any other algorithm's name is in capitals
    "cma": "CMA-ES",
    "evolved": "an evolved loss",
    "multitask": "multi-task",
    "promp": "ProMP",
    "rl2": "RL²",
}
MODULE = re.compile(r"(?<![\w.])[A-Za-z_][\w.]*:(?=[A-Za-z_<])")
FOLDERS = re.compile(r'(?<![^"])[^"]*[/\\](?=[^"/\\])')  # of a text, or of each text in a list
PATH = re.compile(r'(^|")[~.]*/|\.[A-Za-z]\w{0,4}("|$)')  # from a root, or to a file with a suffix
BEST = re.compile(r"[/\\]thetas[/\\]best\.npz")


def without_modules(text: str) -> str:
    return MODULE.sub("", text)


def without_folders(text: str) -> str:
    """A run's best theta goes by the run's name."""
    return FOLDERS.sub("", BEST.sub("", text)).rstrip("/")


def plain_value(key: str, value: Any) -> str:
    """Not every text with a slash is a path."""
    text = without_modules(as_text(value))
    if key == "run.algo":
        return SPELLINGS.get(text, text.upper())
    names_a_theta = key == "run.init" or key.endswith(".loss")
    return without_folders(text) if names_a_theta or PATH.search(text) else text


def method_of(theta: Theta) -> str:
    if LEARNED_ON in theta.meta:
        return "a policy from a test"
    name = plain_value("run.algo", theta.meta["algorithm"])
    if theta.path == shipped.thetas()["portable"]:
        return f"{name} (portable)"
    loss = theta.meta["settings"].get("lifetime", {}).get("loss")
    return f"{name} ({without_modules(loss)})" if loss else name


def told_apart(names: Sequence[str], paths: Sequence[Path]) -> list[str]:
    """Where a name is shared, the last words in which the paths differ are added to it."""
    words = [
        ("shipped", path.stem)
        if path.parent == shipped.THETAS
        else (*(x for x in path.absolute().parent.parts[1:] if x != "thetas"), _stem_of(path))
        for path in paths
    ]
    told = []
    for name, own in zip(names, words, strict=True):
        peers = {each for other, each in zip(names, words, strict=True) if other == name}
        shared = set(own).intersection(*peers)
        telling = {each: [word for word in each if word not in shared] for each in peers}
        telling = {each: [w for w in x if w != "best"] or x for each, x in telling.items()}
        counts = range(1, max(map(len, peers)))
        are_distinct = (
            n for n in counts if len({(*x[-n:],) for x in telling.values()}) == len(peers)
        )
        told.append(", ".join([name, *telling[own][-next(are_distinct, 1) :]]))
    return told


def _stem_of(path: Path) -> str:
    return path.stem if path.suffix in (".npz", ".npy") else path.name
