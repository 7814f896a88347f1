"""An action mask is read in each of its forms, enforced everywhere, and learned under."""

import masked_envs
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from learners import column, small, state_of, train_here

import epg
from epg.algorithms.off_policy.spec import Hyperparams, ModelSpec, Step, Transitions, table_of
from epg.core.adam import AdamState
from epg.core.segment import Segment
from epg.core.shapes import Shapes
from epg.rl.network import Network
from epg.tasks.answers import MisfitError
from epg.tasks.spaces import ActionMasks

BEST = 17


def shop(algo, env="Shop", where="info"):
    own = small(algo) if algo in ("vpg", "ppo", "trpo", "dqn", "sac") else {"run.algo": algo}
    own |= {"task.env": f"masked_envs:{env}", "task.kwargs.where": where, "run.test_tasks": 16}
    return own | {
        "ppo": {"ppo.learning_rate": 3e-3, "ppo.gamma": 0.5},
        "trpo": {"trpo.gamma": 0.5},
        "sac": {"sac.learning_rate": 3e-3},
        "rl2": {"sampling.steps": 64, "policy.memory": 8, "policy.hidden": [16]},
        "maml": {"meta.tasks": 2, "adapt.batch": 256, "policy.hidden": [16]},
    }.get(algo, {})


@pytest.mark.parametrize(
    ("space", "mask", "forbidden"),
    [
        (Discrete(3, start=5), [True, False, True], [0, 1, 0]),
        (Discrete(3), np.zeros(3), [0, 1, 1]),
        (MultiDiscrete([2, 3]), (np.int8([0, 1]), np.int8([1, 1, 0])), [1, 0, 0, 0, 1]),
        (MultiDiscrete([2, 3]), [0, 1, 1, 1, 0], [1, 0, 0, 0, 1]),
        (MultiBinary(3), np.int8([0, 1, 2]), [0, 1, 1, 0, 0, 0]),
        (Tuple([Discrete(2), Box(0, 1), Discrete(2)]), (None, None, [0, 1]), [0, 0, 0, 1, 0]),
        (Dict(a=Discrete(2), b=Discrete(2)), {"b": [1, 0]}, [0, 0, 0, 1]),
    ],
)
def test_a_mask_is_read_in_each_form(space, mask, forbidden):
    masks = ActionMasks(space)
    assert masks.forbidden(0, {"action_mask": mask}).tolist() == forbidden
    assert masks.forbidden({"action_mask": mask}, {}).tolist() == forbidden
    assert masks.forbidden(0, {}) is None


def test_a_mask_that_does_not_fit_is_refused():
    with pytest.raises(MisfitError, match=r"\[1, 0\] does not fit Discrete\(3\)"):
        ActionMasks(Discrete(3)).forbidden(0, {"action_mask": [1, 0]})


def test_the_replay_buffer_holds_the_masks_before_and_after_each_step():
    train_here(shop("dqn", where="observation") | {"replay.warm_up": 999}, 1)
    steps = Transitions.of(state_of("run")["replay.tail"], Shapes(5, 0, (4,)))
    action, before, after = steps.unpacked()
    np.testing.assert_array_equal(before, steps.observation[:, 1:] == 0)
    np.testing.assert_array_equal(after, steps.next_observation[:, 1:] == 0)
    np.testing.assert_array_equal(action, np.eye(4)[steps.reward.astype(int)])


def test_dqn_bootstraps_from_the_best_option_that_is_allowed():
    shapes, weights = Shapes(1, 0, (3,)), np.float32([0, 0, 0, 1, 2, 9])  # the biases are Q
    steps = Segment(*map(np.zeros_like, Segment.empty(1, shapes)))._replace(action=np.eye(3)[:1])
    table = table_of(steps, np.array([[False, False, True]]))
    losses = ModelSpec(shapes, Network((1, 3)), critics=0).losses()
    start = Step(AdamState.starting_from(weights), 0, 0, 0)
    step = losses.q_step(start, Hyperparams(0.1, 0.0, 0.5), table, np.ones(1), weights)
    assert step.errors.tolist() == [0.5 * 2 - 1]


@pytest.mark.slow
@pytest.mark.parametrize(
    "case",
    [
        *("ppo Shop info", "trpo Shop method", "dqn Shop info", "sac Shop info", "ars Shop info"),
        *("ppo Market observation", "dqn Market info", "es Market info"),
    ],
)
def test_a_learner_keeps_to_the_masks_and_learns_the_best_that_they_allow(case):
    run = train_here(shop(*case.split()), 12)
    assert run.history[0]["return_mean"] < BEST - 2 < run.history[-1]["test_return"]
    if case.startswith(("ppo", "trpo")):
        assert np.abs(column(run, "kl_before" + "_buyer" * ("Market" in case))).max() < 1e-5


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["maml", "rl2"])
def test_a_meta_learner_keeps_to_the_masks(algo):
    run = train_here(shop(algo, where="observation"), 6)
    assert run.history[-1]["return_mean"] > run.history[0]["return_mean"]
    assert sum(column(run, "skipped_steps")) == 0


@pytest.mark.slow
def test_tests_videos_and_a_loaded_policy_keep_to_the_masks(capfd):
    train_here(shop("ars"), 4)
    assert epg.test("run", tasks=4, workers=1, video="v.gif").results.theta.failed == 0
    policy, env = epg.load_policy("run"), masked_envs.Shop()
    seen, info = env.reset(seed=0)
    for _ in range(masked_envs.LENGTH):
        seen, *_, info = env.step(policy(seen, info))
    assert "policy(observation, info)" not in capfd.readouterr().err
    policy(seen)
    assert "policy(observation, info)" in capfd.readouterr().err


def test_a_loaded_team_keeps_to_the_masks():
    train_here(shop("es", "Market"), 1)
    env = (policy := epg.load_policy("run")).make_env()
    for stock in np.eye(masked_envs.OPTIONS):
        infos = {agent: {"action_mask": stock} for agent in env.possible_agents}
        assert set(policy(env.reset(seed=0)[0], infos).values()) == {stock.argmax()}
