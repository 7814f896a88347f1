"""Finds a baseline's tuning for a lifetime: shipped, cached from an earlier search, or new."""

import hashlib
import json
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal

from epg.algorithms.baselines import BASELINES
from epg.algorithms.epg.builder import deployed_spec
from epg.algorithms.epg.jobs import jobs_for_test, run_lifetimes
from epg.algorithms.epg.ppo_baseline import Tuning
from epg.algorithms.epg.spec import LifetimeSettings, LifetimeSpec
from epg.algorithms.epg.tuning import NO_THETA, BaselineTuning
from epg.config.settings import RunSettings
from epg.core.seeds import Purpose, job_seed
from epg.core.settings import Settings, Table
from epg.core.warnings import warn
from epg.jit.cache import folder_for_source
from epg.parallel.executor import Executor
from epg.rl.settings import PpoSettings
from epg.thetas import archive, shipped

Origin = Literal["shipped", "cached", "searched"]
FINGERPRINT_LIFETIMES = 4


def find_tuning(
    executor: Executor, spec: LifetimeSpec, seed: int, baseline: str = "ppo"
) -> tuple[BaselineTuning, Origin]:
    entry = BASELINES[baseline]
    spec = entry.tuning().applied_to(spec)
    if tuning := shipped.tuning_for(spec, baseline):
        return tuning, "shipped"
    known, folder = list(shipped.tunings(spec.task.env, baseline).values()), folder_for_source()
    file = folder and folder / f"{baseline}-{_fingerprint(executor, spec, seed, known)}.json"
    with suppress(OSError, ValueError, TypeError):
        if file:
            return entry.tuning(**json.loads(file.read_bytes())), "cached"
    warn(f"tuning {entry.title} for this lifetime on {spec.task.env}, in {entry.effort}.")
    tuning = entry.tune(executor, spec, seed, known=known)
    with suppress(OSError):  # it is only searched again
        if file:
            with archive.atomic_write(file, private=True) as stream:
                stream.write(json.dumps(tuning._asdict()).encode())
    return tuning, "searched"


def start_credit_from_ppo(executor: Executor, settings: Settings, given: Table) -> Settings:
    """A new `credit` run on one family takes PPO's tuning for each key that was not `given`."""
    if LifetimeSettings not in settings or settings[RunSettings].init:
        return settings
    spec = deployed_spec(settings)
    sections = spec.lifetime, spec.ppo
    chosen = {key for section in sections for key in given.get(section.NAME, {})}
    # A config from before `lifetime.pooled` has all the others, and must repeat its run.
    is_complete = chosen >= set(Tuning._fields) - {"pooled", "unit_free"}
    if spec.lifetime.loss != "credit" or len(spec.task.families()) > 1 or is_complete:
        return settings
    # Not under the run's own seed, or the seeds of one experiment would differ in their settings.
    tuning = find_tuning(executor, spec, seed=0)[0]._asdict()

    def tuned(section: type[LifetimeSettings | PpoSettings]) -> Any:
        keys = (tuning.keys() - chosen) & set(section.keys())
        return replace(settings[section], **{key: tuning[key] for key in keys})

    return settings.replacing(tuned(LifetimeSettings), tuned(PpoSettings))


def _fingerprint(executor: Executor, spec: LifetimeSpec, seed: int, known: list[Any]) -> str:
    """A few lifetimes stand for the environment, whose code or data may have changed anywhere."""
    seeds = [job_seed(seed, Purpose.TUNING, index=i) for i in range(FINGERPRINT_LIFETIMES)]
    digest = hashlib.sha256(f"{spec} {seed} {known}".encode())
    for result in run_lifetimes(executor, jobs_for_test(spec, seeds), NO_THETA):
        digest.update(f"{result.task} {result.score} {result.kl}".encode())
        digest.update(result.curve.tobytes())
    return digest.hexdigest()
