"""The Python interface. Under mpirun every rank makes the same call, and gets the same answer."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from epg.algorithms.minimizing import Best, minimum_of
from epg.core import own_code
from epg.core.errors import EpgError, UsageError
from epg.core.settings import Bounds, Table, checked_value
from epg.learning.meta_recipe import Adapter
from epg.parallel.executor import Executor
from epg.parallel.lead import lead
from epg.reports import figures
from epg.reports import video as videos
from epg.reports.comparison import plot_comparison, print_comparison
from epg.reports.outputs import make_room_for, refuse_other_suffix
from epg.reports.page_parts import add_to_reports
from epg.reports.progress import showing_progress
from epg.reports.results import Report, report_of
from epg.reports.tables import print_tables
from epg.reports.trial_plots import plot_test
from epg.reports.upkeep import keeping_reports
from epg.runs import kept_policies, subjects, testing, theta_file, training
from epg.runs.black_box import Strategy, search_settings, starting_vector
from epg.runs.callbacks import Callbacks, loaded
from epg.runs.choosing import Layers
from epg.runs.config import Assignments, PathLike, options_layer, user_path
from epg.runs.limits import Limits
from epg.runs.opening import open_run
from epg.runs.settings import RunSettings
from epg.runs.theta_file import Theta
from epg.runs.training import Run
from epg.tasks.settings import TaskSettings

__all__ = ["EpgError", "Strategy", "UsageError", "load", "load_policy", "minimize", "test", "train"]

if TYPE_CHECKING:
    from epg.runs.policy_function import PolicyFunction

Named = str | Callable[..., Any]  # a name, or a user's class itself


def train(
    *,
    algo: str | None = None,
    env: Named | None = None,
    init: PathLike | None = None,
    preset: str | None = None,
    config: PathLike | None = None,
    set: Assignments | None = None,
    seed: int | None = None,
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
) -> Run:
    """Run an algorithm. The keywords are the options of `epg train`.

    `set` is a dict such as {"es.sigma": 0.1}, or a list such as ["es.sigma=0.1"].
    Your own environment, loss or strategy may be given as its class. Each of `callbacks` gets
    every epoch's metrics, and ends the run by returning True.
    SIGTERM and SIGUSR1 raise `SystemExit` with status 75, and leave the run ready to resume.
    """
    limits = Limits.read(stop_after, max_time)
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

    def work(executor: Executor) -> Run:
        users = loaded(callbacks)
        with open_run(executor, Layers.read(preset, config, options), out, resume) as run:
            own, position = run.settings[RunSettings], run.start.position
            title = f"{own.algo} on {run.settings[TaskSettings].env}"
            print(f"{title} in {run.folder.path}; {training.layout(executor)}", flush=True)
            done = own.progress(position.epoch, position.train_steps)
            with keeping_reports(run, title) as draw, showing_progress(done) as show:
                return training.train(run, executor, limits, [show, draw], users)

    return lead(work, workers, resumable=True)


def test(
    theta: PathLike | Sequence[PathLike],
    *,
    env: Named | None = None,
    tasks: int = 32,
    seed: int = 0,
    workers: int | None = None,
    against: str | None = None,
    video: PathLike | None = None,
    render: bool = False,
    split: str | None = None,
    integrator: str | None = None,
    updates: int | None = None,
    set: Assignments | None = None,
    table: bool = False,
    plot: PathLike | None = None,
    compare: bool = False,
    policies: PathLike | None = None,
) -> Any:
    """Test a saved loss or policy on unseen tasks, and return the `Report`.

    The keywords are the options of `epg test`; `table` prints what it prints. A list of thetas
    gives a list of reports, on the same tasks, and so do several families. With `compare`, each
    has its `curves` of return against the steps used for adapting, and its training's `cost`.
    A test of a run's theta also goes into that run's report.html.
    """
    sources = [theta] if isinstance(theta, str | os.PathLike) else list(theta)
    if not sources:
        raise UsageError("give at least one theta to test.")
    tasks = checked_value("tasks", tasks, int, Bounds(least=1, most=100_000))
    seed = checked_value("seed", seed, int, Bounds(least=0))
    if against is not None:
        checked_value("baseline", against, str, Bounds(choices=["ppo"]))
    options = _options(set, env=env, split=split, integrator=integrator, updates=updates)
    picture = None if plot is None else user_path(plot)
    shelf = None if policies is None else user_path(policies)
    if picture:
        refuse_other_suffix("plot", picture, figures.SUFFIXES)

    def work(executor: Executor) -> list[Report]:
        tested = subjects.prepare(executor, [load(source) for source in sources], options)
        if len(tested) > len(sources) and (picture or video is not None or render):
            raise UsageError("a plot or a video shows one family. Choose it with --env.")
        kinds = {type(subject.plan) for subject in tested}
        compares = compare or Adapter in kinds  # it has no other picture
        if picture and len(kinds) > 1 and not compares:
            raise UsageError("a plot shows losses or policies, not both, unless you add --compare.")
        script = None
        if video is not None or render:
            file = None if video is None else user_path(video)
            script = videos.prepare(tested[0].plan.task, file, render)
        if picture:
            make_room_for("plot", picture)
        if shelf:
            kept_policies.refuse_unfit(shelf, tested)
            make_room_for("policy", shelf / "task_1.npz")
        trials = testing.run_trials(
            executor, tested, seed, tasks, bool(against), compares, keeps_all=bool(shelf)
        )
        if shelf:
            kept_policies.save(shelf, trials[0])
        if table:
            print_tables(trials)
        if table and (compare or (compares and len(sources) > 1)):
            print_comparison(trials)
        if picture:
            (plot_comparison if compares else plot_test)(picture, trials)
        if script:
            videos.film(script, trials)
        # A few tasks for their policies' sake must not take the place of the run's real test.
        pages = [] if shelf else add_to_reports(trials, script.file if script else None)
        written = [("Plot", plot), ("Video", video), ("Policies", policies)]
        for what, where in [*written, *(("Report", page) for page in pages)]:
            if table and where is not None:
                print(f"{what}: {os.fspath(where)}", flush=True)
        return [report_of(trial, compare) for trial in trials]

    reports = lead(work, workers)
    return reports[0] if isinstance(theta, str | os.PathLike) and len(reports) == 1 else reports


test.__test__ = False  # type: ignore[attr-defined]  # or pytest collects it wherever it is imported


def load(theta: PathLike) -> Theta:
    """Read a theta file, a run folder's best, a shipped theta, or the original's theta.npy."""
    return theta_file.load(theta)


def load_policy(theta: PathLike, *, env: Any = None, seed: int | None = None) -> "PolicyFunction":
    """Return a saved policy as a function from an observation to its most likely action.

    With a `seed`, actions are sampled as in training. The spaces are those of `env`, an environment
    that is built already, or else of the one that the theta names.
    """
    from epg.runs.policy_function import PolicyFunction  # the rest of the API needs no numba

    if seed is not None:
        seed = checked_value("seed", seed, int, Bounds(least=0))
    return PolicyFunction(load(theta), env, seed)


def minimize(
    f: Callable[[np.ndarray], Any],
    x0: ArrayLike,
    *,
    algo: str | type = "cma",
    sigma: float = 0.5,
    epochs: int = 500,
    population: int | None = None,
    seed: int = 0,
    workers: int | None = None,
    set: Assignments | None = None,
) -> Best:
    """Search from the vector `x0` for the lowest `f(x)`. Return the `x` and `value` of the best.

    `f` runs in workers, and may be a lambda. `sigma` is the spread of the first candidates.
    """
    if not callable(f):
        raise UsageError(f"f must be a function of a vector, not {f!r}.")
    start = starting_vector(x0)
    settings = search_settings(start, algo, sigma, population, seed, epochs, set, in_parallel=True)
    own = settings[RunSettings]
    return lead(
        lambda executor: minimum_of(f, start, settings, own.seed, own.epochs, executor), workers
    )


def _options(assignments: Assignments | None, **options: Any) -> Table:
    """Classes become their names."""
    own_code.forget_packed()
    if hasattr(env := options.get("env"), "step") and not callable(env):
        raise UsageError(
            "env is built already, and each worker builds its own. Give its class or its id, with "
            "any arguments in task.kwargs, or a function that returns it."
        )
    if isinstance(assignments, Mapping):
        assignments = {key: own_code.name_of(value) for key, value in assignments.items()}
    return options_layer(assignments, **{key: own_code.name_of(x) for key, x in options.items()})
