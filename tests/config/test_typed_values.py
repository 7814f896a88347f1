"""Values, wrappers and names as users type them."""

import sys
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from learners import train_here

import epg
from epg.core.task_data import identity_of
from epg.runs.config.files import parse_value, parse_values
from epg.runs.config.layers import merge, options_layer, resolve
from epg.runs.sweep import Plan
from epg.tasks.environments import make_env
from epg.tasks.settings import TaskSettings

ARS = {"run.algo": "ars", "evolution.population": 2, "ars.top": 1, "run.test_tasks": 1}


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("[[1,2],[3,4]],[[5,6],[7,8]]", [[[1, 2], [3, 4]], [[5, 6], [7, 8]]]),
        ("{a={b=1,c=[2]}},{}", [{"a": {"b": 1, "c": [2]}}, {}]),
        ('["a]","b,c"],"d\\",e"', [["a]", "b,c"], 'd",e']),
        ("[],[m:A],[[a,b],[.5,True]]", [[], ["m:A"], [["a", "b"], [0.5, True]]]),
        ("{map=hard,size=3},it's,'x,y'", [{"map": "hard", "size": 3}, "it's", "x,y"]),
        ("1#2,#ff0,f(1,2),{env:A}", ["1#2", "#ff0", "f(1,2)", "{env:A}"]),
        ("[a-z]+,[a]b[c], 1e-3", ["[a-z]+", "[a]b[c]", 0.001]),
    ],
)
def test_a_sweep_and_set_find_the_same_values(text, values):
    cells = Plan.read(None, f"task.kwargs.x={text}", {}).cells
    assert [cell.options["task"]["kwargs"]["x"] for cell in cells] == values
    assert parse_value(f"[{text}]") == values


def test_brackets_that_do_not_match_are_refused():
    for parse, text in [(parse_values, "[1,2],[3"), (parse_value, "[[1,2],[3,4]")]:
        with pytest.raises(epg.UsageError, match="do not match"):
            parse(text)


def test_commas_and_dates_stay_text_and_an_empty_table_drops_the_keywords():
    given = options_layer(["task.kwargs.a=1,2", "task.kwargs.b=3,", "task.kwargs.c=2024-05-01"])
    kwargs = {"a": "1,2", "b": "3,", "c": "2024-05-01"}
    assert resolve([given])[TaskSettings].kwargs.values() == kwargs
    assert not resolve([given, options_layer("task.kwargs={}")])[TaskSettings].kwargs


def double(value):
    return 2 * value


HALF = spaces.Box(-0.5, 0.5, (1,))


@pytest.mark.filterwarnings("ignore:overflow", "ignore:.*precision lowered")
@pytest.mark.parametrize(
    ("name", "typed", "keywords"),
    [
        ("ReshapeObservation", "shape=[1,3]", {"shape": (1, 3)}),
        ("DiscretizeObservation", "bins=[2,3,4]", {"bins": (2, 3, 4)}),
        ("DtypeObservation", "dtype=float64", {"dtype": np.float64}),
        (
            "RescaleObservation",
            "min_obs=[0,1,2],max_obs=5",
            {"min_obs": np.arange(3), "max_obs": 5},
        ),
        (
            "RescaleAction",
            "min_action=[0.0],max_action=[4.0]",
            {"min_action": 0.0, "max_action": 4.0},
        ),
        (
            "StickyAction",
            "repeat_action_probability=0.9,repeat_action_duration=[2,3]",
            {"repeat_action_probability": 0.9, "repeat_action_duration": (2, 3)},
        ),
        (
            "FrameStackObservation",
            "stack_size=4,padding_type=[0,1,0.5]",
            {"stack_size": 4, "padding_type": np.float32([0, 1, 0.5])},
        ),
        ("TransformReward", f"func={__name__}:double", {"func": double}),
        (
            "TransformObservation",
            "func=numpy:negative",
            {"func": np.negative, "observation_space": None},
        ),
        *(
            (
                "TransformAction",
                f"func={__name__}:double,action_space={space}",
                {"func": double, "action_space": HALF},
            )
            for space in (
                f"{__name__}:HALF",
                "{low=-0.5,high=0.5,shape=[1]}",
                "{low=[-0.5],high=[0.5]}",
            )
        ),
    ],
)
def test_gymnasiums_wrappers_do_from_a_config_what_they_do_in_python(name, typed, keywords):
    given = [
        f"task.wrappers=[gymnasium.wrappers:{name}]",
        f"task.wrapper_kwargs.{name}={{{typed}}}",
    ]
    ours = make_env(resolve([options_layer(given, env="Pendulum-v1")])[TaskSettings])
    theirs = getattr(gymnasium.wrappers, name)(gymnasium.make("Pendulum-v1"), **keywords)
    assert (ours.observation_space, ours.action_space) == (
        theirs.observation_space,
        theirs.action_space,
    )
    np.testing.assert_equal(ours.reset(seed=0), theirs.reset(seed=0))
    for action in np.float32([[0.1], [0.4], [0.2]]):
        np.testing.assert_equal(ours.step(action), theirs.step(action))


def test_a_function_that_is_spelt_out_is_refused():
    given = {"task.wrappers": ["gymnasium.wrappers:TransformReward"]}
    given |= {"task.wrapper_kwargs.TransformReward.func": "lambda r: r"}
    with pytest.raises(epg.UsageError, match="is given as module:name"):
        make_env(resolve([options_layer(given, env="Pendulum-v1")])[TaskSettings])


def test_a_wrapper_that_is_dropped_or_replaced_takes_its_keywords_along():
    wrapped = ["task.wrappers=[m:A,m:B]", "task.wrapper_kwargs={A={x=1},B={y=2}}"]
    for wrappers, kept in {"[]": {}, "[m:B,m:C]": {"B": {"y": 2}}}.items():
        settings = resolve([options_layer(wrapped), options_layer(f"task.wrappers={wrappers}")])
        assert settings[TaskSettings].wrapper_kwargs.values() == kept
    misspelt = [options_layer("task.wrapper_kwargs.Z.x=1"), options_layer("task.wrappers=[m:A]")]
    with pytest.raises(epg.UsageError, match=r"wrapper_kwargs\.Z must be"):
        resolve([merge(misspelt)])


@pytest.mark.slow
def test_a_test_without_its_wrapper_says_so_and_a_scripts_function_reaches_the_workers():
    wrapped = {"task.wrappers": ["gymnasium.wrappers:TransformReward"]}
    wrapped |= {"task.wrapper_kwargs.TransformReward.func": lambda reward: reward + 100}
    run = epg.train(env="hazard_envs:Valve", set=ARS | wrapped, epochs=1, workers=1)
    paid, plain = (
        epg.test(run, tasks=2, workers=1, set=each) for each in (None, "task.wrappers=[]")
    )
    assert paid.results.theta.mean == pytest.approx(plain.results.theta.mean + 800)
    assert plain.overrides == {
        "task.wrappers": [],
        "task.wrapper_kwargs.TransformReward.func": None,
    }


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ("test portable --env=DirHopper --split=x", "has no effect on DirHopper. Leave it out."),
        ("--env=PointGoal --set=task.split=x", "Choose from: all, right, left."),
        ("--env=PointGoal --integrator=x", "has no effect on PointGoal. Leave it out."),
        ("--env=CartPole-v1 --integrator=x", "has no effect on CartPole-v1. Leave it out."),
        ("--env=PointGoal,Maze --set=guided.gates=1", "one family, with --loss guided."),
        ("--set=task.hold=[x]", "has no effect on DirHopper. Leave it out."),
        ("--env=PointGoal,GridGoal --loss=x", "Choose from: critic, credit."),
        ("--algo=ars --set=evolution.strategy=x", "Leave it out, or give a module:Name."),
    ],
)
def test_a_message_offers_only_what_would_be_taken(options, advice, refusal):
    assert advice in refusal(*options.split(), "--workers=1")


@dataclass
class Goal:
    x: float
    y: float


class Body:
    def __init__(self, mass):
        self.mass = mass


@pytest.mark.parametrize(
    ("task", "same", "other"),
    [
        ({"a": 1, "b": 2}, {"b": 2.0, "a": np.int64(1)}, {"a": 2, "b": 1}),
        ([0.1, 0.3, 0], (np.float32(0.1), 0.1 + 0.2, -0.0), [0.1, 0.3, 1e-20]),
        ([[0.1, 2]], np.float32([[0.1, 2]]), [0.1, 2]),
        (Goal(1, 2), {"y": 2, "x": 1}, Goal(2, 1)),
        (2**60 + 1, np.int64(2**60 + 1), 2**60),
        ("a<b", np.str_("a<b"), "a<c"),
        (Path("maps/a"), "maps/a", "maps/b"),
        (Body(1), Body(1.0), Body(2)),
        (SimpleNamespace(x=[1]), SimpleNamespace(x=(1.0,)), SimpleNamespace(x=[2])),
        (double, double, lambda value: value),
    ],
)
def test_a_task_is_the_same_however_it_is_spelt(task, same, other):
    assert {identity_of(task)} == {identity_of(same)} != {identity_of(other)}


@pytest.fixture
def module(monkeypatch):
    """Writes one, and forgets it and its ids afterwards."""
    ids, names = dict(gymnasium.registry), []
    monkeypatch.syspath_prepend(Path.cwd())

    def write(name, text):
        Path(f"{name}.py").write_text(f"import gymnasium\nfrom hazard_envs import Valve\n{text}\n")
        names.append(name)

    yield write
    gymnasium.registry.clear()
    gymnasium.registry.update(ids)
    for name in names:
        sys.modules.pop(name, None)


@pytest.mark.parametrize(
    ("name", "body", "split"),
    [
        ("spelt", "tasks = {'train': [{'slope': 1}], 'test': [{'slope': 1.0}]}", "train"),
        ("first", "tasks = {'easy': [1, 2], 'test': [2]}; sample_task = None", "easy"),
        ("chosen", "tasks = {'train': [1], 'hard': [2], 'test': [2]}", "hard"),
        (
            "drawn",
            "splits = 'train', 'test'; sample_task = lambda _, rng, s: rng.integers(9)",
            "train",
        ),
    ],
)
def test_a_test_task_that_a_run_would_learn_from_is_refused(name, body, split, module):
    module(name, f"class Env(Valve):\n    slope = 1; set_task = lambda *_: None; {body}")
    chosen = {"task.split": split} if name == "chosen" else {}
    with pytest.raises(epg.UsageError, match=f"under both '{split}' and 'test'"):
        train_here(ARS | {"task.env": f"{name}:Env"} | chosen, 1)


@pytest.mark.filterwarnings("ignore:.*Overriding environment")
def test_an_id_belongs_to_the_module_that_registered_it(module):
    module("idle", "")
    for name, price in {"cheap": 1, "dear": 9}.items():
        module(name, f"gymnasium.register('Own-v0', Valve, kwargs={{'price': {price}}})")
    prices = [
        make_env(TaskSettings(x)).unwrapped.price for x in ("cheap:Own-v0", "dear:Own", "cheap:Own")
    ]
    assert prices == [1, 9, 1]
    for name in ("json", "numpy", "idle"):
        with pytest.raises(epg.UsageError, match=r"does not register 'CartPole-v1'.*--env CartP"):
            make_env(TaskSettings(f"{name}:CartPole-v1"))
    for name in ("json", "idle"):
        with pytest.raises(epg.UsageError, match="'Own-v0'"):
            make_env(TaskSettings(f"{name}:Own-v0"))
    assert make_env(TaskSettings("gymnasium:CartPole-v1")).spec.id == "CartPole-v1"
