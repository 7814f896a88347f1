"""How a compiled learner's arrays lie in vectors of 4-byte words. This loads no JAX."""

from typing import NamedTuple

import numpy as np

from epg.core.flat import Forms
from epg.learners.protocol import Spec, Step, Steps

INIT, ACT, UPDATE, BEST_ACTION = "init", "act", "update", "best_action"
OUTPUTS = "report"  # the function that gives what `report` and `policy` return
REPORT, TENSOR = "report.", "tensor."  # begin the names of its results
ACTION = "action"  # ends the state's vector
TEACHER_ACTS = "teacher_acts"  # before it: in how many steps so far that method was true
KEY: Forms = {"key": ((2,), np.uint32)}


class Facts(NamedTuple):
    """What it takes to call a learner's functions."""

    state: Forms  # by each array's path in the pytree
    outputs: Forms
    theta_size: int
    place_of_act: str  # for a message


def step_forms(spec: Spec) -> Forms:
    flag = ((), np.bool_)
    forms = [((spec.observations,), np.float32), ((), np.float32), flag, flag]
    return dict(zip(Step._fields, [*forms, ((sum(spec.choices),), np.bool_)], strict=True)) | KEY


def steps_forms(spec: Spec) -> Forms:
    count = (*spec.copies, spec.steps_per_update)
    seen, flags = ((*count, spec.observations), np.float32), (count, np.bool_)
    action, reward = ((*count, spec.actions), np.float32), (count, np.float32)
    forms = [seen, action, reward, seen, flags, flags]
    return dict(zip(Steps._fields, forms, strict=True)) | KEY
