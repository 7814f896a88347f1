"""MuJoCo's models, and calls into its C library from compiled code."""

import ctypes
import math
import warnings
from functools import cache, partial
from pathlib import Path
from typing import Any

import gymnasium
import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from epg.core.worker_status import exit_with_error
from epg.jit.njit import compiled
from epg.tasks.family import Simulation, State
from epg.tasks.mujoco_import import import_mujoco_for_physics

mujoco = import_mujoco_for_physics()

MODELS = Path(gymnasium.__file__).parent / "envs" / "mujoco" / "assets"

# The order of `State.engine`.
_STEP, _RESET, _PLACES, _FORCES, _ALL, _KEYFRAME, _MODEL, _DATA = range(8)
_HARMLESS = int(mujoco.mjtWarning.mjWARN_INERTIA)  # every other warning spoils the physics
FAILED = (math.nan, True)  # a step's reward and ending


def _c_library() -> ctypes.CDLL:
    folder = Path(mujoco.__file__).parent
    patterns = ("libmujoco.so*", "libmujoco.*.dylib", "mujoco.dll")
    return ctypes.CDLL(str(next(path for pattern in patterns for path in folder.glob(pattern))))


_LIBRARY = _c_library()
_ENTRY_POINTS = [
    ctypes.cast(_LIBRARY[name], ctypes.c_void_p).value
    for name in (
        "mj_step",
        "mj_resetData",
        "mj_kinematics",
        "mj_rnePostConstraint",
        "mj_forward",
        "mj_resetDataKeyframe",
    )
]


@ctypes.CFUNCTYPE(None, ctypes.c_char_p)  # type: ignore[untyped-decorator]
def _on_error(message: bytes) -> None:
    """The Python package catches errors within its own calls, but not within ours."""
    exit_with_error(f"MuJoCo stopped with an error: {' '.join(message.decode().split())}")


ctypes.c_void_p.in_dll(_LIBRARY, "mju_user_error").value = ctypes.cast(
    _on_error, ctypes.c_void_p
).value

# The Python package gives MuJoCo's profiler a clock, and reading it takes a fifth of a hopper's
# step. `mujoco.set_mjcb_time(None)` would only put that clock back.
ctypes.c_void_p.in_dll(_LIBRARY, "mjcb_time").value = None


def model_spec(file: str) -> Any:
    """Return an editable copy of one of Gymnasium's models."""
    return _parse(file).copy()


@cache
def _parse(file: str) -> Any:
    return mujoco.MjSpec.from_file(str(MODELS / file))


@cache
def standard_model(file: str) -> Any:
    """Shared by every caller: copy it before changing it."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*settotalmass")  # Gymnasium's cheetah still uses it
        return model_spec(file).compile()


def build_simulation(
    model: Any, integrator: str, frame_skip: int, constants: list[float]
) -> Simulation:
    """Wrap `model`, which the simulation then owns. The step's duration is the last constant."""
    if integrator == "implicitfast":
        model.opt.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    data = mujoco.MjData(model)
    seconds = frame_skip * model.opt.timestep
    state = State(
        qpos=data.qpos,
        qvel=data.qvel,
        ctrl=data.ctrl,
        constants=np.array([*constants, seconds], np.float64),
        places=data.xpos.reshape(-1),
        forces=data.cfrc_ext.reshape(-1),
        engine=np.array([*_ENTRY_POINTS, model._address, data._address], np.intp),
        warnings=data.warning.number,
    )
    return Simulation(state, seconds, model, data)


@intrinsic  # type: ignore[untyped-decorator]
def _call(_typing_context: Any, function: Any, model: Any, data: Any) -> Any:
    """Call `void function(mjModel*, mjData*)` by address: a ctypes global would not be cached."""
    return types.void(*[types.intp] * 3), partial(_emit_call, [])


@intrinsic  # type: ignore[untyped-decorator]
def _call_with_zero(_typing_context: Any, function: Any, model: Any, data: Any) -> Any:
    """The same for `void function(mjModel*, mjData*, int)`."""
    return types.void(*[types.intp] * 3), partial(_emit_call, [ir.IntType(32)(0)])


def _emit_call(
    more: list[Any], _context: Any, builder: Any, _signature: Any, addresses: Any
) -> None:
    arguments = [
        builder.inttoptr(each, ir.IntType(8).as_pointer()) for each in addresses[1:]
    ] + more
    kind = ir.FunctionType(ir.VoidType(), [each.type for each in arguments]).as_pointer()
    builder.call(builder.inttoptr(addresses[0], kind), arguments)


@intrinsic  # type: ignore[untyped-decorator]
def _pointer_to(_typing_context: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return types.CPointer(types.float64)(types.intp), emit


@compiled(keeps_arrays=True)
def array_at(address: int, shape: tuple[int, ...]) -> Any:
    """A view of MuJoCo's memory, which does not keep it alive."""
    return numba.carray(_pointer_to(address), shape)


@compiled()
def reset_to_keyframe(state: State) -> None:
    """To the first, or to the defaults if the model has none."""
    _call_with_zero(state.engine[_KEYFRAME], state.engine[_MODEL], state.engine[_DATA])


@compiled()
def reset_data(state: State) -> None:
    _call(state.engine[_RESET], state.engine[_MODEL], state.engine[_DATA])


@compiled()
def find_positions(state: State) -> None:
    _call(state.engine[_PLACES], state.engine[_MODEL], state.engine[_DATA])


@compiled()
def find_forces(state: State) -> None:
    """A step leaves them out."""
    _call(state.engine[_FORCES], state.engine[_MODEL], state.engine[_DATA])


@compiled()
def find_everything(state: State) -> None:
    """The sensors too."""
    _call(state.engine[_ALL], state.engine[_MODEL], state.engine[_DATA])


@compiled()
def simulate(state: State, frames: int) -> bool:
    """Advance the physics. Return False if it blew up or dropped contacts, as MuJoCo goes on."""
    for _ in range(frames):
        _call(state.engine[_STEP], state.engine[_MODEL], state.engine[_DATA])
    counts = state.warnings
    return bool(counts.sum() == counts[_HARMLESS])
