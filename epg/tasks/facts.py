"""What rank 0 may know of an environment: its splits, and what checks found. No simulator loads."""

from collections.abc import Sequence
from typing import NamedTuple

from epg.core.errors import blame, unknown
from epg.core.seeds import Purpose
from epg.core.shapes import JointShapes
from epg.tasks.settings import TaskSettings

TRAIN, VALIDATION, TEST = "train", "validation", "test"
INSIDE, OUTSIDE = "inside", "outside"  # a range to train in, and the rest
NOT_CHOSEN = TaskSettings.split


class EnvFacts(NamedTuple):
    """What only building an environment tells."""

    has_tasks: bool
    splits: tuple[str, ...]
    building_s: float
    is_worth_reusing: bool
    joint_shapes: JointShapes | None  # if it has several agents


class SplitUses(NamedTuple):
    training: str
    choosing: str  # the best theta
    tuning: str  # a baseline
    test: str


def split_uses(names: Sequence[str], chosen: str) -> SplitUses:
    """`chosen` is `task.split`. The test split serves a test, or a user who has named it."""
    named = {name.lower(): name for name in names}.get(chosen.lower())
    if not named and chosen != NOT_CHOSEN:
        with blame("task.split"):
            raise unknown("split", chosen, names)
    others = [name for name in names if name not in (VALIDATION, TEST)]
    usual = TRAIN if TRAIN in names else others[0]
    # `validation` spans the range of `train`, so it would show such a run what lies outside.
    stays_inside = named == INSIDE and {TRAIN, OUTSIDE} <= set(names)
    held_out = VALIDATION if VALIDATION in names and not stays_inside else None
    if named and chosen != NOT_CHOSEN:
        tuning = (held_out or usual) if named == TEST else named
        return SplitUses(named, held_out or named, tuning, named)
    test = named or (TEST if TEST in names else usual)  # `named` is one that is called "all"
    return SplitUses(usual, held_out or usual, held_out or usual, test)


def split_for(names: Sequence[str], chosen: str, purpose: int) -> str:
    uses = split_uses(names, chosen)
    special: dict[int, str] = {
        Purpose.PERIODIC_TEST: uses.choosing,
        Purpose.TUNING: uses.tuning,
        Purpose.TEST: uses.test,
    }
    return special.get(purpose, uses.training)


class Finding(NamedTuple):
    check: str
    fact: str
    advice: str | None = None  # what is amiss, and how to mend it
    is_a_fault: bool = False  # training would fail, or give a result that misleads
    breaks_repeats: bool = False  # the fault is only that a seed does not fix the result
    episode_limit: int = 0  # what task.episode_limit must be raised to, if anything


def unrepeatable(check: str, fact: str, advice: str) -> Finding:
    return Finding(check, fact, advice, is_a_fault=True, breaks_repeats=True)


def fault(check: str, fact: str, advice: str) -> Finding:
    return Finding(check, fact, advice, is_a_fault=True)
