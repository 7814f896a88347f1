"""`task.kwargs`"""

from pathlib import Path

import pytest
from PIL import Image

import epg
from epg.core.errors import UsageError
from epg.rollout.python_loop import PythonLoop
from epg.rollout.sampler import open_task
from epg.tasks.environments import make_env, refuse_unbuildable
from epg.tasks.settings import TaskSettings


def settings(env, **kwargs):
    return TaskSettings.read({"env": env, "kwargs": kwargs})


def test_keywords_reach_classes_functions_and_ids():
    assert make_env(settings("toy_envs:Paint", shade=3)).unwrapped.shade == 3
    assert make_env(settings("toy_envs:make_paint", shade=4)).unwrapped.shade == 4
    assert make_env(settings("Pendulum-v1", g=2)).unwrapped.g == 2
    assert make_env(settings("old_envs:Push-v0", length=2)).unwrapped.length == 2


def test_with_keywords_gymnasiums_own_env_stands_in_for_its_twin():
    _, loop = open_task(settings("Hopper-v5", exclude_current_positions_from_observation=False), 0)
    assert isinstance(loop, PythonLoop)
    assert loop.shapes.observations == 12


def test_of_several_families_those_with_a_constructor_get_the_keywords():
    several = settings("toy_envs:Paint,PointGoal,toy_envs:make_paint", shade=3).families()
    assert [each.kwargs.values() for each in several] == [{"shade": 3}, {}, {"shade": 3}]
    with pytest.raises(UsageError, match="kwargs has no effect on PointGoal,Maze"):
        settings("PointGoal,Maze", shade=3).families()


@pytest.mark.parametrize(
    ("env", "kwargs", "message"),
    [
        ("toy_envs:Paint", {"shad": 1}, "kwargs.shad is not a keyword .* Did you mean 'shade'"),
        ("toy_envs:Paint", {"q": 1}, "Its keywords are: shade."),
        ("toy_envs:Side", {"q": 1}, "kwargs.q is not a keyword that toy_envs:Side takes.$"),
        ("toy_envs:make_paint", {}, "Give it with --set task.kwargs.shade=VALUE."),
        ("Hopper-v5", {"frameskip": 1}, "Did you mean 'frame_skip'"),
        ("old_envs:Push-v0", {"lenght": 1}, "Did you mean 'length'"),
        ("old_envs:Psuh-v0", {}, "Did you mean 'Push-v0'"),
        (
            "PointGoal",
            {"q": 1},
            "task.kwargs has no effect on PointGoal. Leave it out, .*kwargs={}",
        ),
        ("os:makedirs", {"name": "made"}, "cannot be passed to os:makedirs"),
        ("logging:FileHandler", {"filename": "made"}, "cannot be passed"),
        ("numpy:savetxt", {"fname": "made", "X": [1]}, "cannot be passed"),
        ("gymnasium:make", {"id": "CartPole-v1"}, "cannot be passed"),
        ("epg:load", {"theta": "made"}, "cannot be passed"),
    ],
)
def test_wrong_keywords_are_refused(env, kwargs, message):
    with pytest.raises(UsageError, match=message):
        refuse_unbuildable(settings(env, **kwargs))
    assert not list(Path().iterdir())


@pytest.mark.slow
def test_keywords_go_with_a_theta_into_its_test_and_film_but_not_to_another_env():
    own = {"task.kwargs.shade": 77}
    run = epg.train(algo="ars", env="toy_envs:Paint", epochs=1, population=2, workers=1, set=own)

    def mean(**options):
        return epg.test(run, tasks=2, workers=1, **options).results["theta"].mean

    assert mean(video="film.gif") == 5 * 77
    assert Image.open("film.gif").convert("RGB").getpixel((120, 160)) == (77, 77, 77)
    assert mean(env="toy_envs:Lawn") == 0
    assert mean(env="toy_envs:make_paint", set={"task.kwargs.shade": 2}) == 5 * 2
