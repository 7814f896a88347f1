"""Whether a lifetime's update compiles to machine code, or why it runs under XLA."""

from functools import partial

from epg.algorithms.epg.builder import deployed_spec
from epg.algorithms.epg.spec import LifetimeSpec
from epg.config.layers import resolve
from epg.core.errors import EpgError
from epg.core.shapes import Shapes
from epg.core.warnings import take_warnings
from epg.parallel.executor import Executor
from epg.tasks.checks.findings import Finding

CHECK = "Update"
HOPPER = Shapes(observations=11, continuous=3)  # spares building the default environment


def check_default_update(executor: Executor) -> Finding:
    return check_update(executor, deployed_spec(resolve([])), HOPPER)


def check_update(executor: Executor, spec: LifetimeSpec, shapes: Shapes) -> Finding:
    """A worker compiles it, or loads it from the cache."""
    try:
        causes = executor.map(partial(compile_update, shapes), [spec])[0]
    except EpgError as error:
        advice = f"an update failed ({str(error).splitlines()[-1]}). Install epg's dependencies."
        return Finding(CHECK, "fails", advice)
    if not causes:
        return Finding(CHECK, "compiles to machine code")
    advice = (
        "an update runs under XLA, where a small one takes about 2.5 times as long. Unless it is "
        "large or the loss is your own, run `pip check` and install the JAX that epg asks for."
    )
    return Finding(CHECK, f"runs under XLA, because {'; '.join(causes)}", advice)


def compile_update(shapes: Shapes, spec: LifetimeSpec) -> list[str]:
    """Return the causes of any fallback to XLA."""
    from epg.jit import library  # only workers load the compilers

    library.load(spec.source(shapes))
    take_warnings()  # the finding says the same
    return library.fallback_causes()
