"""What `doctor --env` finds out. Only workers build the environment."""

from contextlib import closing

from epg.algorithms.common.probe import probe
from epg.algorithms.epg.builder import deployed_spec
from epg.algorithms.epg.spec import LifetimeSettings
from epg.config.citations import cite_files
from epg.config.layers import merge
from epg.config.sizes import refuse_too_large
from epg.core.errors import EpgError
from epg.core.shapes import JointShapes
from epg.doctor.estimate import estimate
from epg.doctor.update_check import check_update
from epg.parallel.executor import Executor
from epg.parallel.pool import Pool
from epg.parallel.settings import ParallelSettings
from epg.reports.video_spec import Script
from epg.rollout.stream import SamplingSettings
from epg.runs.run_settings import Layers, for_new_run
from epg.runs.start_checks import check_environments, refuse_idle_ranges
from epg.runs.startup import driver_for
from epg.tasks.checks.findings import Finding
from epg.tasks.settings import TaskSettings


def examine_env(executor: Executor, layers: Layers, trust: bool = False) -> list[Finding]:
    """What `train` would refuse at once is refused here in the same words."""
    with cite_files(layers):
        settings, init = for_new_run(layers, trust)
        shapes = probe(executor, settings[TaskSettings])
        if isinstance(shapes, JointShapes) and "algo" not in merge(layers).get("run", {}):
            settings, init = for_new_run(layers.with_options({"run": {"algo": "ppo"}}), trust)
        refuse_too_large(settings, shapes)
        refuse_idle_ranges(executor, settings[TaskSettings])
        driver_for(executor, settings, shapes, init)
    found, families = [], settings[TaskSettings].families()
    checked = check_environments(executor, families, SamplingSettings in settings, quick=False)
    for task, of_family in zip(families, checked, strict=True):
        found += [Finding("Environment", task.env), *of_family]
        found += [] if any(each.is_a_fault for each in of_family) else [_video(task)]
    if any(each.is_a_fault for each in found):
        return found
    if LifetimeSettings not in settings:
        return [*found, Finding("Training", "its time is estimated only for --algo epg")]
    found += estimate(executor, settings, shapes)
    return [*found, check_update(executor, deployed_spec(settings), shapes)]


def _video(task: TaskSettings) -> Finding:
    """In a process of its own, since a bad graphics driver can kill it."""
    with closing(Pool(1)) as pool:
        pool.settings = ParallelSettings(retries=0)
        try:
            return pool.map(rendering, [task])[0]
        except EpgError as error:
            return _no_video(f"rendering failed ({str(error).splitlines()[-1]}). Mend render.")


def rendering(task: TaskSettings) -> Finding:
    from epg.reports.film import check_filmable

    try:
        shows_mujoco = check_filmable(Script(task, file=None, window=False))
    except EpgError as error:
        advice = (
            "Have render return an array of (height, width, 3) bytes. Training does not need it."
        )
        return _no_video(f"{str(error).rstrip('.')}. {advice}")
    return Finding("Video", "of its MuJoCo bodies" if shows_mujoco else "of its own pictures")


def _no_video(advice: str) -> Finding:
    return Finding("Video", "none", advice)
