"""The Python interface. Under mpirun every rank makes the same call, and gets the same answer."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from epg.algorithms.baselines import baselines_named
from epg.algorithms.evolution.minimize import Best, SearchSpace, minimum_of
from epg.core import custom_code
from epg.core.errors import EpgError, UsageError
from epg.core.messages import naming_keywords
from epg.core.settings import Bounds, Table, check_value
from epg.launch.test import Testing, run_tests
from epg.launch.train import Training, train_all, train_one
from epg.parallel.executor import Executor
from epg.parallel.root import errors_shared, run_on_root
from epg.runs.black_box import Strategy, search_settings, starting_vector
from epg.runs.callbacks import Callbacks
from epg.runs.config.layers import Assignments, Config, PathLike, options_layer, user_path
from epg.runs.config.settings import RunSettings
from epg.runs.limits import Limits
from epg.runs.result import Run, Runs
from epg.runs.run_settings import Layers
from epg.runs.sweep import Plan, Seeds, Sweep
from epg.runs.thetas import theta_file
from epg.runs.thetas.theta_file import Theta
from epg.runs.thetas.trust import code_named_in, remember, uses_of_variables

__all__ = [
    "EpgError",
    "Strategy",
    "UsageError",
    "load",
    "load_loss",
    "load_policy",
    "minimize",
    "test",
    "train",
]

if TYPE_CHECKING:
    from epg.runs.thetas.policy_function import PolicyFunction

Named = str | Callable[..., Any]  # a name, or a user's class itself


@naming_keywords
def train(
    *,
    algo: str | None = None,
    env: Named | None = None,
    init: PathLike | None = None,
    preset: str | None = None,
    config: Config | None = None,
    set: Assignments | None = None,
    seed: int | None = None,
    seeds: Seeds | None = None,
    sweep: Sweep | None = None,
    epochs: int | None = None,
    total_steps: int | None = None,
    population: int | None = None,
    workers: int | None = None,
    loss: Named | None = None,
    updates: int | None = None,
    steps: int | None = None,
    integrator: str | None = None,
    out: PathLike | None = None,
    resume: bool = False,
    stop_after: int | None = None,
    max_time: str | float | None = None,
    callbacks: Callbacks = (),
    trust: bool = False,
) -> Any:
    """Run an algorithm. The keywords are the options of `epg train`.

    `set` is a dict such as {"es.sigma": 0.1}, or a list such as ["es.sigma=0.1"].
    `config` is a TOML file, or its sections as a dict or a Hydra config.
    Your own environment, loss or strategy may be given as its class. Each of `callbacks` gets
    every epoch's metrics, and the run's settings if it takes two arguments. True ends the run.
    With `seeds`, such as range(5), or `sweep`, such as {"es.sigma": [0.05, 0.1]}, it returns a list
    of runs. SIGTERM and SIGUSR1 raise `SystemExit` with status 75, and leave runs ready to resume.
    """
    limits = Limits.read(stop_after, max_time)
    with errors_shared():  # the command line's other ranks check no option
        options = _options(
            set,
            algo=algo,
            env=env,
            init=init,
            seed=seed,
            epochs=epochs,
            total_steps=total_steps,
            population=population,
            loss=loss,
            updates=updates,
            steps=steps,
            integrator=integrator,
        )
        plan = Plan.read(seeds, sweep, options)

    def work(executor: Executor) -> Run | Runs:
        asked = Training(
            Layers.read(preset, config, options), out, resume, limits, callbacks, trust
        )
        return train_all(executor, asked, plan) if plan.runs else train_one(executor, asked)

    return run_on_root(work, workers, resumable=True, deadline=limits.deadline)


@naming_keywords
def test(
    theta: PathLike | Sequence[PathLike],
    *,
    env: Named | None = None,
    tasks: int = 32,
    episodes: int | None = None,
    seed: int = 0,
    workers: int | None = None,
    against: str | Sequence[str] | None = None,
    video: PathLike | None = None,
    render: bool = False,
    split: str | None = None,
    integrator: str | None = None,
    updates: int | None = None,
    set: Assignments | None = None,
    table: bool | PathLike = False,
    show: bool = False,
    plot: PathLike | None = None,
    compare: bool = False,
    policies: PathLike | None = None,
    trust: bool = False,
) -> Any:
    """Test a saved loss or policy on new tasks, and return the `Report`.

    The keywords are the options of `epg test`; `table` is a file, or True to print it, as `show`
    does. A folder of seeds, or a sweep, gives one report. A list of thetas gives a list of reports,
    on the same tasks, and so do several families. With `compare`, each
    has its `curves` of return against the steps used for adapting, and its training's `cost`.
    With `episodes`, a lifetime is so many episodes, and each row has the returns of each.
    A test of a run's theta also goes into that run's report.html.
    """
    sources = [theta] if isinstance(theta, str | os.PathLike) else list(theta)
    if not sources:
        raise UsageError("give at least one theta to test.")
    files = {"plot": plot, "video": video, "policies": policies}
    paths = {name: None if path is None else user_path(path) for name, path in files.items()}
    asked = Testing(
        tasks=check_value("tasks", tasks, int, Bounds(least=1, most=100_000)),
        episodes=0
        if episodes is None
        else check_value("episodes", episodes, int, Bounds(least=1, most=10_000)),
        seed=check_value("seed", seed, int, Bounds(least=0)),
        against=baselines_named(against),
        options=_options(set, env=env, split=split, integrator=integrator, updates=updates),
        table=user_path(table) if isinstance(table, str | os.PathLike) else None,
        prints=show or table is True,
        compare=compare,
        render=render,
        trust=trust,
        **paths,
    )
    reports = run_on_root(lambda executor: run_tests(executor, sources, asked), workers)
    return reports[0] if isinstance(theta, str | os.PathLike) and len(reports) == 1 else reports


test.__test__ = False  # type: ignore[attr-defined]  # or pytest collects it wherever it is imported


@naming_keywords
def load(theta: PathLike, *, trust: bool = False) -> Theta:
    """Read a theta file, a run folder's best, a shipped theta, or the original's theta.npy.

    That runs no code. With `trust`, later calls may run the code that it names.
    """
    loaded = theta_file.load(theta)
    if trust:
        remember(code_named_in(table := loaded.meta["settings"]) | uses_of_variables(table))
    return loaded


@naming_keywords
def load_policy(
    theta: PathLike, *, env: Any = None, seed: int | None = None, trust: bool = False
) -> "PolicyFunction":
    """Return a saved policy as a function from an observation to its most likely action.

    With a `seed`, actions are sampled as in training. The spaces are those of `env`, an environment
    that is built already, or else of the one that the theta names.
    """
    from epg.runs.thetas.policy_function import PolicyFunction  # the rest of the API needs no numba

    if seed is not None:
        seed = check_value("seed", seed, int, Bounds(least=0))
    return PolicyFunction(load(theta, trust=trust), env, seed, trust)


@naming_keywords
def load_loss(theta: PathLike, *, trust: bool = False) -> Any:
    """Return a loss that is tied to no family as pure JAX functions, for a loop of yours."""
    from epg.runs.thetas.loss_function import loss_of  # the rest of the API needs no JAX

    return loss_of(theta_file.load(theta), trust)


@naming_keywords
def minimize(
    f: Callable[[np.ndarray], Any],
    x0: ArrayLike,
    *,
    algo: str | type = "cma",
    sigma: ArrayLike = 0.5,
    bounds: tuple[ArrayLike, ArrayLike] | None = None,
    epochs: int = 500,
    population: int | None = None,
    seed: int = 0,
    workers: int | None = None,
    set: Assignments | None = None,
) -> Best:
    """Search from the vector `x0` for the lowest `f(x)`. Return the `x` and `value` of the best.

    `f` runs in workers, and may be a lambda. `sigma` is the std of the first candidates, and
    `bounds` are (low, high). Each is one number, or one for each variable.
    """
    if not callable(f):
        raise UsageError(f"f must be a function of a vector, not {f!r}.")
    space = SearchSpace.of(starting_vector(x0), sigma, bounds)
    with errors_shared():  # one host may have too little memory
        settings = search_settings(
            space.start, algo, space.sigma, population, seed, epochs, set, in_parallel=True
        )
    config = settings[RunSettings]
    return run_on_root(
        lambda executor: minimum_of(f, space, settings, config.seed, config.epochs, executor),
        workers,
    )


def _options(assignments: Assignments | None, **options: Any) -> Table:
    """Classes become their names."""
    custom_code.forget_packed()
    if hasattr(env := options.get("env"), "step") and not callable(env):
        raise UsageError(
            "env is built already, and each worker builds its own. Give its class or its id, with "
            "any arguments in task.kwargs, or a function that returns it."
        )
    if isinstance(assignments, Mapping):
        assignments = {key: _named(value) for key, value in assignments.items()}
    return options_layer(assignments, **{key: custom_code.name_of(x) for key, x in options.items()})


def _named(value: Any) -> Any:
    return (
        list(map(_named, value)) if isinstance(value, list | tuple) else custom_code.name_of(value)
    )
