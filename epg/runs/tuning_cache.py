"""Finds a baseline's tuning for a lifetime: shipped, stored from an earlier search, or new."""

import hashlib
import hmac
import io
import json
import os
import pickle
import platform
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from epg.algorithms.baselines import BASELINES
from epg.algorithms.epg.builder import deployed_spec
from epg.algorithms.epg.jobs import jobs_for_test, run_lifetimes
from epg.algorithms.epg.ppo_baseline import Tuning
from epg.algorithms.epg.spec import LifetimeSettings, LifetimeSpec
from epg.algorithms.epg.tuning import NO_THETA, BaselineTuning
from epg.core.messages import warn
from epg.core.seeds import Purpose, job_seed
from epg.core.settings import Settings, Table
from epg.jit.cache import folder_for_source
from epg.parallel.executor import Executor
from epg.rl.settings import PpoSettings
from epg.runs.config.secrets import account_key, unshown_values
from epg.runs.config.settings import RunSettings
from epg.runs.dependencies import Dependencies, dependencies_of
from epg.runs.thetas import archive, shipped

Origin = Literal["shipped", "searched"]
REPLAYED_LIFETIMES = 4


class _Stored(NamedTuple):
    """A search's result, as its JSON file has it."""

    tuning: dict[str, Any]
    dependencies: dict[str, list[str]]
    digest: str  # of those
    cpu: str
    outcome: str  # a digest of a few lifetimes under it, on that CPU


def find_tuning(
    executor: Executor,
    spec: LifetimeSpec,
    seed: int,
    baseline: str = "ppo",
    folders: Sequence[Path] = (),
) -> tuple[BaselineTuning, Origin]:
    """A search's result is looked for in `folders` and this host's cache, and kept in them all."""
    entry = BASELINES[baseline]
    spec = entry.tuning().applied_to(spec)
    if tuning := shipped.tuning_for(spec, baseline):
        return tuning, "shipped"
    known = list(shipped.tunings(spec.task.env, baseline).values())
    search, folders = (
        _Search(executor, spec, seed),
        [*folders, *filter(None, [folder_for_source()])],
    )
    key = f"{baseline}-{search.key(known)}"
    files = (file for folder in folders for file in sorted(folder.glob(f"{key}-*.json")))
    if stored := search.first_that_holds(files, entry.tuning):
        warn(f"{entry.title}'s tuning is as searched before, with the same code and settings.")
        tuning = entry.tuning(**stored.tuning)
    else:
        warn(f"tuning {entry.title} for this lifetime on {spec.task.env}, in {entry.effort}.")
        stored = search.record(tuning := entry.tune(executor, spec, seed, known=known))
    for folder in folders:
        with suppress(OSError):  # it is only searched again
            if stored:
                folder.mkdir(exist_ok=True)
                with archive.atomic_write(folder / f"{key}-{stored.digest}.json") as file:
                    file.write(json.dumps(stored._asdict(), indent=1).encode())
    return tuning, "searched"


class _Search(NamedTuple):
    executor: Executor
    spec: LifetimeSpec
    seed: int

    def key(self, known: Sequence[BaselineTuning]) -> str:
        """Of all that workers are sent, which includes secrets, and a script's definitions."""
        pickler = pickle.Pickler(sent := io.BytesIO(), protocol=5)
        pickler.fast = True  # equal values then give equal bytes
        pickler.dump((self.spec, self.seed, known))
        return self._sealed(sent.getvalue())

    def record(self, tuning: BaselineTuning) -> _Stored | None:
        if not (found := dependencies_of(self.executor)):
            return None
        digest = self._digest(found)
        return _Stored(tuning._asdict(), found._asdict(), digest, _cpu(), self._outcome(tuning))

    def first_that_holds(self, files: Iterable[Path], kind: Any) -> _Stored | None:
        for file in files:
            try:
                stored = _Stored(**json.loads(file.read_bytes()))
                tuning, dependencies = kind(**stored.tuning), Dependencies(**stored.dependencies)
                is_whole = np.isfinite(tuning).all() and len(stored.tuning) == len(tuning)
                if not (is_whole and self._digest(dependencies) == stored.digest):
                    continue
            except (OSError, ValueError, TypeError):
                continue
            # Another CPU may round otherwise, so there the files alone must tell.
            if stored.cpu != _cpu() or stored.outcome == self._outcome(tuning):
                return stored
        return None

    def _digest(self, dependencies: Dependencies) -> str:
        return self._sealed(dependencies.digest(self.spec.task))

    def _sealed(self, data: bytes) -> str:
        """Where there are secrets, only this account can test a guess against the result."""
        has_secrets = unshown_values({"task": self.spec.task.values()})
        key = (account_key() or os.urandom(32)) if has_secrets else b""
        return hmac.digest(key, data, "sha256")[:12].hex()

    def _outcome(self, tuning: BaselineTuning) -> str:
        """It stands for what lies in no file that we know of, such as a server's answers."""
        count = REPLAYED_LIFETIMES * self.spec.task.repeatable
        seeds = [job_seed(self.seed, Purpose.TUNING, index=i) for i in range(count)]
        jobs, digest = jobs_for_test(tuning.applied_to(self.spec), seeds), hashlib.sha256()
        for result in run_lifetimes(self.executor, jobs, NO_THETA) if jobs else ():
            digest.update(f"{result.task} {result.score}".encode() + result.curve.tobytes())
        return digest.hexdigest()


def _cpu() -> str:
    extensions = np.show_config(mode="dicts")["SIMD Extensions"].get("found", [])
    return " ".join([platform.machine(), *extensions])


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
