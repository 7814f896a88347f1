"""A MuJoCo model starts, moves, varies and fails as MuJoCo's manual says."""

import copy
from pathlib import Path

import numpy as np
import pytest
from support import EPG, run_here

from epg.core import messages
from epg.core.settings import Keywords
from epg.reports.camera import MujocoCamera
from epg.tasks.answers import reward_of
from epg.tasks.environments import make_env, open_env
from epg.tasks.family import FamilyEnv, load_family
from epg.tasks.gym.random_physics import apply_factors, has_an_effect, sample_factors
from epg.tasks.mujoco_import import NO_OPENGL, import_mujoco
from epg.tasks.physics import standard_model
from epg.tasks.settings import TaskSettings

mujoco = import_mujoco()

LIFT = """<mujoco><option timestep="{timestep}" gravity="0 0 0"/>
  <worldbody><body mocap="true"/>
    <body><joint name="z" type="slide"/><geom size=".1" mass="1"/></body></worldbody>
  <tendon><fixed damping="3" frictionloss=".1"><joint joint="z" coef="1"/></fixed></tendon>
  <actuator><general joint="z" dyntype="filter" dynprm=".5" gainprm="{gain}" biastype="affine"
    biasprm="0 -{gain} 0"/></actuator>
  <keyframe><key time="2" qpos=".3" qvel="-1" act=".7" mpos="1 2 3"/></keyframe></mujoco>"""
ROBOT = "import epg\nLift = epg.Robot('lift.xml', reward=lambda robot, task: -1.0, reset_noise=0.0)"


def lift(module, timestep=0.002, gain=10):
    Path("lift.xml").write_text(LIFT.format(timestep=timestep, gain=gain))
    Path(f"{module}.py").write_text(ROBOT)
    return TaskSettings(f"{module}:Lift")


def crates(memory):
    boxes = "".join(
        f'<body pos="{i % 5 * 0.19} {i // 5 * 0.19} .09"><freejoint/>'
        '<geom type="box" size=".1 .1 .1"/></body>'
        for i in range(25)
    )
    return f"""<mujoco><size memory="{memory}"/><worldbody><geom type="plane" size="9 9 1"/>
      <body pos="4 4 1"><joint name="j"/><geom size=".1"/></body>{boxes}</worldbody>
      <actuator><motor joint="j"/></actuator></mujoco>"""


def test_a_robot_starts_from_all_of_its_keyframe_and_moves_as_in_plain_mujoco():
    env = make_env(lift("keyed_lift"))
    data = mujoco.MjData(model := mujoco.MjModel.from_xml_path("lift.xml"))
    mujoco.mj_resetDataKeyframe(model, data, 0)
    env.reset(seed=0)
    for _ in range(20):
        env.step(np.zeros(1))
        mujoco.mj_step(model, data, 4)
    for name in ("time", "qpos", "qvel", "act", "mocap_pos"):
        np.testing.assert_allclose(getattr(env.data, name), getattr(data, name), rtol=1e-9)


def test_a_robot_that_always_blows_up_is_refused(capfd):
    env = lift("wild_lift", timestep=0.1, gain=1e6).env
    run_here(*EPG, f"--env={env}", "--workers=1", status=2)
    printed = capfd.readouterr().err
    assert "16 of 16 random episodes failed" in printed
    assert printed.count("The simulation is unstable") in (1, 2, 3)  # once for each kind


@pytest.mark.parametrize("compiled", [True, False])
def test_a_blow_up_is_a_failure_in_a_compiled_copy_and_in_gymnasiums_own(compiled):
    settings = TaskSettings("HalfCheetah-v5")
    env = FamilyEnv(load_family(settings.env), settings) if compiled else make_env(settings)
    for _ in range(2):
        env.reset(seed=0)
        assert np.isfinite(reward_of(env.step(np.zeros(6))[1], env))
        env.unwrapped.data.qvel[:] = 1e12
        assert np.isnan(reward_of(env.step(np.zeros(6))[1], env))


def test_dropped_contacts_are_a_failure_and_are_reported_once():
    messages.take_warnings()
    data = mujoco.MjData(model := mujoco.MjModel.from_xml_string(crates("200K")))
    for _ in range(2):
        mujoco.mj_resetData(model, data)
        mujoco.mj_fwdPosition(model, data)
        assert np.isnan(reward_of(0.0, make_env(TaskSettings("PointGoal"))))
    said = messages.take_warnings()  # MuJoCo 3.3 has a second kind of warning for this
    assert len(said) == len(set(said)) == 1 + mujoco.__version__.startswith("3.3.")


@pytest.mark.slow
def test_an_error_of_mujocos_is_one_message_in_its_words(capfd):
    Path("lift.xml").write_text(crates("700K"))
    Path("cramped.py").write_text(ROBOT)
    run_here(*EPG, "--env=cramped:Lift", "--algo=ars", "--workers=1", status=1)
    printed = capfd.readouterr().err
    assert printed.count("out of memory") == 1
    assert "replaced" not in printed
    assert not Path("MUJOCO_LOG.TXT").exists()


def test_a_factor_reaches_every_field_of_its_kind():
    standard = mujoco.MjModel.from_xml_string(LIFT.format(timestep=0.002, gain=10))
    doubled = TaskSettings(damping=(2, 2), friction=(2, 2))
    factors = sample_factors(standard, np.random.default_rng(0), doubled)
    apply_factors(model := copy.copy(standard), standard, factors)
    assert (model.tendon_damping[0], model.tendon_frictionloss[0]) == (6, 0.2)


@pytest.mark.parametrize("loads", [True, False], ids=["a new model", "values written back"])
def test_a_factor_lasts_through_any_reset(loads):
    keywords = Keywords.read("task.kwargs", {"loads": loads})
    env = open_env(TaskSettings("hazard_envs:Reloading", keywords, damping=(3, 3)), seed=0)[1]
    for _ in range(3):
        env.reset()
        assert env.unwrapped.model.dof_damping[0] == 6


def test_a_range_that_changes_nothing_is_refused(refusal):
    idle = {"hopper.xml": [], "swimmer.xml": ["friction", "damping", "gravity"]}
    for file, quantities in (idle | {"inverted_pendulum.xml": ["friction"]}).items():
        every = ("mass", "friction", "damping", "gravity")
        assert [x for x in every if not has_an_effect(standard_model(file), x)] == quantities
    options = ("--algo=ars", "--env=Swimmer-v5", "--set=task.gravity=[0.5,2]", "--workers=1")
    assert "would change nothing" in refusal(*options)


def test_the_view_fits_a_robot_on_a_large_floor(monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", NO_OPENGL)
    model = mujoco.MjModel.from_xml_string(
        """<mujoco><worldbody><geom type="box" size="50 50 .1" pos="0 0 -.1"/>
        <body pos="3 0 .1"><freejoint/><geom size=".1"/></body></worldbody></mujoco>"""
    )
    camera = MujocoCamera(model, mujoco.MjData(model))
    assert camera._view().distance < 1
    np.testing.assert_allclose(camera._view().lookat, [3, 0, 0.1])
    assert (camera() == (0xCC, 0x99, 0x66)).all(2).any(0).sum() > 60  # the body's columns
