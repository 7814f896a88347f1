"""Tries an environment as training will use it. For workers only."""

import math
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from time import monotonic
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces

from epg.core.custom_code import describe
from epg.core.seeds import global_generators_kept
from epg.tasks.answers import SEEDS_TRIED, MisfitError, raise_if_fatal
from epg.tasks.checks import task_checks
from epg.tasks.checks.traces import Step, open_first_task, playing, trace
from epg.tasks.environments import Env, facts_of, give_task, open_env
from epg.tasks.facts import Finding, fault, unrepeatable
from epg.tasks.gym.old_gym import layers_of
from epg.tasks.gym.wrappers import CutOff
from epg.tasks.settings import TaskSettings
from epg.tasks.spaces import FlatSpaces

SEED = 0
SLACK = 1e-5  # for bounds that were rounded to float32
LONGEST_EPISODE = 200_000
FLOAT32_LEVELS, LARGE = 4, 1e6  # a large observation must span that many to be told apart
RUNNING_NORMALISERS = ("NormalizeObservation", "NormalizeReward")


class Budget(NamedTuple):
    """Some twenty plays are compared, so a slow environment gets short ones."""

    most_steps: int
    least_steps: int
    seconds_a_play: float
    seconds_for_an_ending: float
    sound_tasks: int  # after which no more are tried for failures
    seconds: float  # after which the checks that are left are dropped


THOROUGH = Budget(1000, 20, 0.5, 20.0, SEEDS_TRIED, math.inf)
QUICK = Budget(100, 3, 0.03, 1.0, 1, 1.5)


class _OutOfTimeError(BaseException):
    """Not an `Exception`, which the user's code might catch."""


class _Timed(gymnasium.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: Env, deadline: float) -> None:
        super().__init__(env)
        self._deadline = deadline

    def step(self, action: Any) -> Any:
        _stop_after(self._deadline)
        return self.env.step(action)

    def reset(self, **keywords: Any) -> Any:
        _stop_after(self._deadline)
        return self.env.reset(**keywords)


def _stop_after(deadline: float) -> None:
    if monotonic() > deadline:
        raise _OutOfTimeError


def findings(
    settings: TaskSettings, holds_several: bool = False, budget: Budget = THOROUGH
) -> list[Finding]:
    """`holds_several` says whether training keeps several environments open in one process."""
    found: list[Finding] = []
    try:
        with np.errstate(all="ignore"):
            for finding in _findings(settings, holds_several, budget):
                is_excused = finding.breaks_repeats and not settings.repeatable
                found.append(finding._replace(is_a_fault=False) if is_excused else finding)
    except _OutOfTimeError:
        pass
    except MisfitError as error:
        found.append(fault("Steps", "cannot be trained on", str(error)))
    except Exception as error:
        if budget is QUICK:
            raise  # as training would, with its traceback
        found.append(fault("Steps", "raise an error", _advice_on(error)))
    return found


def _advice_on(error: Exception) -> str:
    if ", at " in (cause := describe(error)):  # in the user's own code
        return f"random play raised {cause}. So would training: mend it."
    return (
        f"random play raised {cause}. Check that reset returns (observation, info), and step "
        "(observation, reward, terminated, truncated, info)."
    )


def _findings(settings: TaskSettings, holds_several: bool, budget: Budget) -> Iterator[Finding]:
    started, building_s = monotonic(), 0.0

    def timed(env: Env) -> closing[Env]:
        return closing(_Timed(env, started + budget.seconds))

    def new_env() -> closing[Env]:
        _stop_after(started + budget.seconds - building_s)
        return timed(open_env(settings, task_seed)[1])

    task_seed, opened = open_first_task(settings)
    with timed(opened) as env:
        building_s = monotonic() - started
        shapes = FlatSpaces(env.observation_space, env.action_space).shapes
        yield Finding("Spaces", str(facts_of(settings).joint_shapes or shapes))
        if wrapper := _running_normaliser(env):
            yield wrapper
            return
        first = _first_play(env, budget)
        yield _observations(env, [step for step in first if not step.has_failed])
        yield (rewards := _rewards(env, settings, first, budget))
        if rewards.is_a_fault:
            return
        yield (drawing := task_checks.drawing(env))
        if drawing.is_a_fault:
            return
        give_task(env, settings, task_seed)
        used = trace(env, SEED, len(first))
    # One at a time, since a simulator may allow no more.
    with new_env() as env:
        fresh = trace(env, SEED, len(first))
    yield (seeding := _seeding([hash(step.as_bytes()) for step in first], fresh, used))
    if seeding.is_a_fault:
        return
    with new_env() as env:
        yield from (effects := list(task_checks.effects(env, len(first))))
        if holds_several and not any(each.is_a_fault for each in effects):
            with new_env() as other:
                yield _side_by_side(env, other, len(first))
        yield _ending(env, settings, task_seed, budget)


def _running_normaliser(env: Env) -> Finding | None:
    for layer in layers_of(env):
        names = {kind.__name__ for kind in type(layer).__mro__}.intersection(RUNNING_NORMALISERS)
        if names and getattr(layer, "update_running_mean", True):
            advice = (
                f"the statistics of the wrapper {names.pop()} would start afresh in each of epg's "
                "environments, and would not be saved. Remove it. epg normalises by itself: in "
                "every lifetime, and under policy.normalise and sampling.scale_rewards."
            )
            return fault("Wrappers", "keep running statistics", advice)
    return None


def _first_play(env: Env, budget: Budget) -> list[Step]:
    steps, deadline = [], monotonic() + budget.seconds_a_play
    for step in islice(playing(env, SEED), budget.most_steps):
        steps.append(step)
        if len(steps) >= budget.least_steps and monotonic() > deadline:
            break
    return steps


def _rewards(env: Env, settings: TaskSettings, first: list[Step], budget: Budget) -> Finding:
    """With the failures. They are a fault only if no task or action seems even to delay them."""
    failures, lengths, sound = [], set(), 0
    for seed in range(SEEDS_TRIED):
        length, last = _first_episode(env, settings, seed, len(first))
        if last.has_failed:
            failures.append(last)
            lengths.add(length)
        if (sound := seed + 1 - len(failures)) >= budget.sound_tasks:
            break
    if not failures:
        rewards = [step.reward for step in first if step.reward is not None and not step.has_failed]
        low, high = min(rewards, default=0), max(rewards, default=0)
        return Finding("Rewards", f"finite, {low:.3g} to {high:.3g} at random")
    is_a_fault = not sound and len(lengths - {0}) <= 1
    finite = np.isfinite(failures[0].observation)
    cause = "a reward was not finite, or the physics blew up"
    cause = cause if finite.all() else f"column {finite.argmin()} of an observation was not finite"
    if error := failures[0].error:
        if is_a_fault:
            raise error
        cause = f"one raised {describe(error)}"
    count = f"{len(failures)} of {len(failures) + sound}"
    advice = (
        f"{count} random episodes failed: {cause}. A failure ranks last, and counts against theta. "
        "For MuJoCo, lower the timestep or try --integrator implicitfast."
    )
    return Finding("Failures", f"in {count} random episodes", advice, is_a_fault)


def _first_episode(env: Env, settings: TaskSettings, seed: int, steps: int) -> tuple[int, Step]:
    """Its length and its last step, as far as so many `steps` go."""
    try:
        give_task(env, settings, seed)
    except Exception as error:
        raise_if_fatal(error)
        return 0, Step(np.zeros(0), math.nan, error=error)
    numbered = enumerate(playing(env, seed))
    return next(
        (length, step) for length, step in numbered if step.has_ended or length + 1 >= steps
    )


def _observations(env: Env, steps: list[Step]) -> Finding:
    box = spaces.flatten_space(env.observation_space)
    assert isinstance(box, spaces.Box)
    if len(steps) > QUICK.least_steps:
        rows = np.array([step.observation for step in steps])
        size, span = np.abs(rows).max(0), np.ptp(rows, axis=0)
        is_lost = (span > 1e-12 * size) & (
            span < FLOAT32_LEVELS * np.spacing(size.astype(np.float32))
        )
        for column in np.flatnonzero(is_lost & (size > LARGE)):
            advice = (
                f"column {column} of the observations varied by {span[column]:.3g} around "
                f"{rows[0, column]:.9g}, which a policy's float32 cannot tell apart. "
                "Subtract the offset."
            )
            return fault("Observations", "are lost in rounding", advice)
    for seen in (step.observation for step in steps):
        slack = SLACK * (1 + np.abs(seen))
        for column in np.flatnonzero((seen + slack < box.low) | (seen - slack > box.high)):
            return Finding(
                "Observations",
                "finite, but leave their space",
                f"column {column} of an observation was {seen[column]:.4g}, outside "
                f"[{box.low[column]:.4g}, {box.high[column]:.4g}]. epg does not read these bounds, "
                "but it may be a bug. Widen observation_space, or clip the observation.",
            )
    return Finding("Observations", "finite, and within their space")


def _ending(env: Env, settings: TaskSettings, task_seed: int, budget: Budget) -> Finding:
    """An episode is played past the default limit, since the environment may have a later one."""
    default, deadline = TaskSettings.episode_limit, monotonic() + budget.seconds_for_an_ending
    cut_offs = [each for each in layers_of(env) if isinstance(each, CutOff)]
    if is_lifted := bool(cut_offs) and cut_offs[0].limit == default and not cut_offs[0].is_declared:
        cut_offs[0].limit = LONGEST_EPISODE + 1
    give_task(env, settings, task_seed)
    length, last = next(
        (length, step)
        for length, step in enumerate(playing(env, SEED))
        if step.has_ended or monotonic() > deadline or length == LONGEST_EPISODE
    )
    remedy = "Return terminated or truncated from step, or set task.episode_limit."
    if is_lifted and length >= default and not last.has_ended:
        advice = (
            f"a random episode did not end, so each is cut off after {default:,} steps. {remedy}"
        )
        return Finding("Episodes", "do not end", advice)
    if not last.has_ended:
        fact = f"none ended in {length:,} steps, or {budget.seconds_for_an_ending:g} s"
        return Finding("Episodes", fact, f"episodes are very long. {remedy}")
    how = "failed" if last.has_failed else "terminated" if last.terminated else "was truncated"
    found = Finding("Episodes", f"end; a random one {how} after {length:,} steps")
    needs_room = is_lifted and length > default and not last.has_failed
    return found._replace(episode_limit=LONGEST_EPISODE) if needs_room else found


def _seeding(first: list[int], second: list[int], used: list[int]) -> Finding:
    """Of the same play in two new environments, and in a used one."""
    if first != second:
        return unrepeatable(
            "Seeding",
            "a seed does not repeat",
            "two new environments differed under the same seed, task and actions, so a run would "
            "not repeat. Call super().reset(seed=seed), and draw only from self.np_random.",
        )
    if used != first:
        return unrepeatable(
            "Seeding",
            "earlier episodes leave a trace",
            "a used environment differed from a new one under the same seed, task and actions. "
            "Have reset start all state afresh, and set_task replace the last task, not add to it.",
        )
    return Finding("Seeding", "a seed repeats, in a new environment and in a used one")


def _side_by_side(env: Env, other: Env, steps: int) -> Finding:
    """Each has its own global generators, as in training."""
    alone, beside = trace(env, SEED, steps), []
    disturbance = playing(other, SEED + 1)
    for step in islice(playing(env, SEED), steps):
        beside.append(hash(step.as_bytes()))
        with global_generators_kept():
            next(disturbance)
    if alone == beside:
        return Finding("Instances", "share no state")
    return fault(
        "Instances",
        "share their state",
        "stepping one environment changed another in the same process, and this algorithm keeps "
        "several open. Give each its own simulator or client, or use epg, es, ars, ga or cma.",
    )
