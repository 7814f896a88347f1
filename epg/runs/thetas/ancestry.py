"""The thetas that a theta descends from, and what each of them was trained on."""

from contextlib import suppress
from typing import Any, NamedTuple

from epg.core.errors import UsageError
from epg.core.settings import Table, flat_settings
from epg.runs.thetas import shipped, theta_file
from epg.runs.thetas.archive import DamagedFileError
from epg.runs.thetas.reuse import ONLY_FOR_TRAINING, starts_from_portable
from epg.runs.thetas.theta_file import Theta
from epg.tasks.settings import TaskSettings

STARTED_FROM = "started_from"  # in a theta's `meta`
LONGEST_CHAIN = 100  # of files that name each other, which may go round in a circle


class Ancestor(NamedTuple):
    name: str
    env: str
    split: str  # its `task.split`
    settings: dict[str, Any]  # by section.key, those of its own test, without [task]
    env_steps: int | None = None  # of its own run, if they are known


def for_new_run(settings: Table, init: Theta | None) -> list[dict[str, Any]]:
    """What the run's thetas record, since the files that it started from may change or go."""
    start = init or _start_named_in(settings, "portable")
    return record_of(start) if start else []


def record_of(theta: Theta) -> list[dict[str, Any]]:
    """What a theta that descends from this one records."""
    return [each._asdict() for each in (as_ancestor(theta), *ancestors_of(theta))]


def ancestors_of(theta: Theta) -> list[Ancestor]:
    """The nearest first. Where a file records none, its settings lead to those that still exist."""
    found: list[Ancestor] = []
    while STARTED_FROM not in theta.meta:
        # So old a file began from the evolution that `portable-start` has behind it.
        start = _start_named_in(theta.meta["settings"], "portable-start")
        if len(found) == LONGEST_CHAIN or not start:
            gone = theta.meta["settings"].get("run", {}).get("init")
            return found + [Ancestor(gone, "", "", {})] * bool(gone)
        found.append(as_ancestor(theta := start)._replace(settings={}))  # it may have changed
    with suppress(TypeError):
        recorded = [Ancestor(**each) for each in theta.meta[STARTED_FROM]]
        kinds = str, str, str, dict, int | None
        if all(all(map(isinstance, each, kinds)) for each in recorded):
            return found + recorded
    raise DamagedFileError(theta.path, f"its `{STARTED_FROM}` is not valid")


def as_ancestor(theta: Theta) -> Ancestor:
    used = theta_file.inheritable(theta.meta["settings"])
    split = used.pop("task").get("split", TaskSettings.split)
    settings = {key: x for key, x in flat_settings(used).items() if key not in ONLY_FOR_TRAINING}
    steps = theta.meta.get("env_steps")
    steps = steps if isinstance(steps, int) and theta_file.LEARNED_ON not in theta.meta else None
    return Ancestor(shipped.label(theta.path), theta.meta["env"] or "", split, settings, steps)


def steps_before(theta: Theta) -> int | None:
    """The environment steps of all that it descends from. None unless each has recorded its own."""
    steps = [each.env_steps for each in ancestors_of(theta)]
    return None if None in steps else sum(filter(None, steps))


def _start_named_in(settings: Table, shipped_name: str) -> Theta | None:
    portable = shipped.thetas()[shipped_name] if starts_from_portable(settings) else None
    with suppress(UsageError):
        if source := settings.get("run", {}).get("init") or portable:
            return theta_file.load(source)
    return None
