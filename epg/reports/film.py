"""Films policies side by side, into a file or a window. This runs in a worker of its own."""

import math
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from itertools import groupby, islice
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from epg.core.errors import NonFiniteError, UsageError
from epg.evaluate.tester import Clip
from epg.reports.camera import DEFAULT_FPS, PANEL_SIZE, Filmed, filmable_env, is_mujoco
from epg.reports.video_spec import Scene, Script
from epg.rollout.python_loop import PythonLoop
from epg.rollout.sampler import Sampler
from epg.tasks.answers import errors_as_failures
from epg.tasks.checks.traces import open_first_task, playing
from epg.tasks.settings import TaskSettings

MOST_FRAMES = 400
HOLD_END_S = 1.0
CAPTION_HEIGHT = 24
WINDOW_PLAYS = 3
MP4_BLOCK = 16  # pixels. A picture of any other multiple would be stretched.

Frames = list[tuple[Image.Image, float]]


def check_filmable(script: Script) -> bool:
    """Raise if the film could not be made or shown. Return whether it shows MuJoCo bodies."""
    _choose_display(script)
    with closing(filmable_env(script.task, _first_sound_seed(script.task))) as env:
        if not is_mujoco(env):
            try:
                for step in islice(playing(env, 0), 2):  # some draw more once they have an action
                    if not step.has_failed:
                        Filmed(env).shoot()
            except Exception as error:
                raise UsageError(f"{script.task.env} cannot be rendered: {error}") from error
        return is_mujoco(env)


def make(script: Script) -> None:
    """A row for each scene, and a column for each take."""
    _choose_display(script)
    rows, fps = [], float(DEFAULT_FPS)
    for scene in script.scenes:
        row: list[Frames] = []
        for job, clips in groupby(
            scene.clips, lambda c: (c.task or script.task, c.seed, c.task_index)
        ):
            takes, filmed = list(clips), None
            with errors_as_failures():
                filmed = Filmed(filmable_env(*job))
            if filmed is None:
                row += [_failed([])] * len(takes)
                continue
            with closing(filmed):
                row += [_film(filmed, clip, scene.greedy) for clip in takes]
                fps = filmed.fps
        rows.append(row)
    frames = list(_frames(script.scenes, rows))
    frames += frames[-1:] * round(HOLD_END_S * fps)
    if script.file:
        _write(script.file, frames, fps)
    if script.window:
        _play(f"epg: {script.task.env}", frames, fps)


def _film(filmed: Filmed, clip: Clip, greedy: bool) -> Frames:
    """The episode has the seed of the first that was scored."""
    sampler = Sampler(PythonLoop(filmed), greedy)
    actor, filmed.shots = sampler.begin_scoring(clip.actor, clip.seed), []
    try:
        sampler.collect(actor, MOST_FRAMES * filmed.stride, one_episode=True)
    except NonFiniteError:
        return _failed(filmed.shots)
    return filmed.shots


def _failed(shots: Frames) -> Frames:
    """Its last picture, or a blank one, stays with no return."""
    picture = shots[-1][0] if shots else Image.new("RGB", (PANEL_SIZE, PANEL_SIZE), "white")
    return [*shots, (picture, math.nan)]


def _first_sound_seed(task: TaskSettings) -> int:
    seed, env = open_first_task(task)
    env.close()
    return seed


def _frames(scenes: Sequence[Scene], rows: list[list[Frames]]) -> Iterator[Image.Image]:
    """A clip that has ended stays on its last picture."""
    font, row_height = ImageFont.load_default(13), PANEL_SIZE + 2 * CAPTION_HEIGHT
    for_titles = max(16 + font.getlength(scene.title) for scene in scenes)
    width = max(PANEL_SIZE * max(map(len, rows)), MP4_BLOCK * math.ceil(for_titles / MP4_BLOCK))
    size = (width, row_height * len(rows))
    for time in range(max(len(shots) for row in rows for shots in row)):
        frame = Image.new("RGB", size, "#202428")
        pen = ImageDraw.Draw(frame)
        for top, scene, row in zip(range(0, size[1], row_height), scenes, rows, strict=True):
            pen.text((8, top + 7), scene.title, "#ffd27f", font)
            for column, shots in enumerate(row):
                picture, total = shots[min(time, len(shots) - 1)]
                left = column * PANEL_SIZE
                outcome = f"return {total:.1f}" if math.isfinite(total) else "failed"
                caption = f"{scene.clips[column].caption}: {outcome}"
                frame.paste(picture, (left, top + 2 * CAPTION_HEIGHT))
                pen.text((left + 8, top + CAPTION_HEIGHT + 3), caption, "white", font)
                pen.line([left, top + CAPTION_HEIGHT, left, top + row_height], "#202428", 2)
        yield frame


def _write(path: Path, frames: list[Image.Image], fps: float) -> None:
    if path.suffix.lower() == ".gif":
        frames[0].save(path, save_all=True, append_images=frames[1:], duration=1000 / fps, loop=0)
        return
    import imageio.v2 as imageio

    with imageio.get_writer(path.absolute(), fps=fps) as writer:
        for frame in frames:
            writer.append_data(np.asarray(frame))


def _choose_display(script: Script) -> None:
    """Environments that draw with pygame would look for a screen and speakers, and complain."""
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    if script.window:
        _open_display()
    else:
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")


def _open_display() -> None:
    import pygame

    named = any(os.environ.get(name) for name in ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER"))
    with suppress(pygame.error):
        if named or sys.platform == "darwin":
            pygame.display.init()
            # With no display to be had, SDL falls back to a driver that shows nothing.
            blind = pygame.display.get_driver() in ("dummy", "offscreen")
            if not blind or os.environ.get("SDL_VIDEODRIVER"):
                return
    raise UsageError("--render found no display to open a window on. Use --video FILE instead.")


def _play(title: str, frames: list[Image.Image], fps: float) -> None:
    import pygame

    _open_display()
    pygame.display.set_caption(title)
    screen, clock = pygame.display.set_mode(frames[0].size), pygame.time.Clock()
    for frame in frames * WINDOW_PLAYS:
        if any(event.type in (pygame.QUIT, pygame.KEYDOWN) for event in pygame.event.get()):
            break
        screen.blit(pygame.image.frombytes(frame.tobytes(), frame.size, "RGB"), (0, 0))
        pygame.display.flip()
        clock.tick(fps)
    pygame.display.quit()
