import ctypes.util
import os
import subprocess
import sys
from pathlib import Path

import imageio.v2 as imageio
import numpy as np
import pytest
from PIL import ImageGrab
from support import (
    EPG,
    NO_PPO,
    SAMPLE_RUN,
    TINY,
    finish,
    need,
    need_program,
    run,
    run_here,
    start,
    wait_until,
)

from epg.evaluate.loss import _filmed_tasks
from epg.reports.camera import Filmed
from epg.tasks.environments import make_env
from epg.tasks.settings import TaskSettings

SHORT = ["--tasks=2", "--workers=1"]
FIRST_PANEL = np.s_[48:288, 5:235]


@pytest.fixture(scope="module")
def hopper(tmp_path_factory):
    """Evolved where asking for OpenGL would fail."""
    folder = tmp_path_factory.mktemp("hopper")
    run(*EPG, *TINY, NO_PPO, "--epochs=1", "--out", folder, env={"MUJOCO_GL": "no-such-backend"})
    return folder


def frames_of(file):
    with imageio.get_reader(file) as reader:
        return np.array([frame[..., :3] for frame in reader], int)


def assert_it_moves(frames, rows=2):
    assert frames.shape[1:] == (288 * rows, 720, 3)
    assert len(frames) > 3
    for left in (5, 245, 485):
        panel = frames[:, 48:288, left : left + 230]
        assert (np.abs(panel[0] - panel[-1]) > 40).sum() > 50


@pytest.mark.slow
def test_mujoco_renders_with_no_display(hopper):
    need(ctypes.util.find_library("EGL_mesa"), "libegl1")
    filmed = run(*EPG, "test", hopper, *SHORT, "--video=clips/hop.gif")
    assert filmed.stderr == ""
    assert_it_moves(frames := frames_of("clips/hop.gif"))
    assert frames[0][FIRST_PANEL].mean() < 150, "MuJoCo's sky and floor are dark"
    assert os.listdir() == ["clips"]


@pytest.mark.slow
def test_with_no_opengl_the_bodies_are_drawn_and_a_message_says_what_to_install(hopper):
    no_driver = {"__EGL_VENDOR_LIBRARY_FILENAMES": "none.json", "MUJOCO_GL": "egl"}
    filmed = run(*EPG, "test", hopper, *SHORT, "--video=hop.mp4", env=no_driver)
    (message,) = filmed.stderr.splitlines()
    assert "apt install libegl1" in message
    assert_it_moves(frames := frames_of("hop.mp4"))
    assert frames[0][FIRST_PANEL].mean() > 200, "the drawing is light"


@pytest.mark.parametrize("env", ["CartPole-v1", "Reacher-v5"])
@pytest.mark.slow
def test_gymnasiums_own_envs_are_filmed(env):
    run_here(*EPG, *TINY, NO_PPO, "--env", env, "--epochs=1", "--out=run")
    filmed = run(*EPG, "test", "run", *SHORT, "--video=clip.mp4", env={"MUJOCO_GL": "disable"})
    assert all(line.startswith("note: ") for line in filmed.stderr.splitlines())
    assert_it_moves(frames_of("clip.mp4"))


@pytest.mark.slow
def test_several_thetas_get_a_row_each():
    run(*EPG, "test", *[SAMPLE_RUN] * 3, *SHORT, "--video=point.mp4")
    assert_it_moves(frames_of("point.mp4"), rows=3)


@pytest.mark.slow
def test_render_opens_a_window_and_ends():
    xvfb = [need_program("Xvfb", "xvfb"), "-displayfd", "1", "-nolisten", "tcp", "-noreset"]
    with subprocess.Popen(xvfb, stdout=subprocess.PIPE, text=True) as server:
        try:
            display = f":{server.stdout.readline().strip()}"
            command = [*EPG, "test", SAMPLE_RUN, *SHORT, "--env=toy_envs:Lawn", "--render"]
            job = start(*command, env={"DISPLAY": display})

            def shows_the_lawn():
                assert job.poll() is None, job.communicate()
                screen = np.asarray(ImageGrab.grab(xdisplay=display))
                return (screen == (80, 180, 100)).all(2).any()

            wait_until(shows_the_lawn)
            finish(job)
        finally:
            server.terminate()
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("sides", "task_indices"), [("llrl", [0, 2]), ("lrr", [0, 1]), ("lll", [0, 1]), ("l", [0])]
)
def test_a_film_shows_tasks_that_differ_if_there_are_any(sides, task_indices):
    assert _filmed_tasks([{"side": side} for side in sides]) == task_indices


def test_floats_from_0_to_1_are_pixels_too():
    env = make_env(TaskSettings("toy_envs:Side"))
    env.render = lambda: np.full((4, 4, 3), (1.0, 0.2, 0.0))
    (filmed := Filmed(env)).reset(seed=0)
    assert filmed.shots[0][0].getpixel((100, 100)) == (255, 51, 0)


def test_the_default_view_follows_a_body_that_would_leave_it():
    need(ctypes.util.find_library("EGL_mesa"), "libegl1")
    script = """
import mujoco
from epg.reports.camera import MujocoCamera
ball = '<body><joint type="slide" axis="1 0 0"/><geom size="0.1" rgba="1 0 0 1"/></body>'
model = mujoco.MjModel.from_xml_string(f"<mujoco><worldbody>{ball}</worldbody></mujoco>")
camera = MujocoCamera(model, data := mujoco.MjData(model))
for data.qpos[0] in (0, 50):
    print((camera()[..., 0] > 30).sum())
camera.close()
"""
    near, far = map(int, run(sys.executable, "-c", script, env={"MUJOCO_GL": "egl"}).stdout.split())
    assert far == pytest.approx(near, rel=0.2)
    assert near > 1000
