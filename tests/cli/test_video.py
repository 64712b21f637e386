import json
import os
import sys
from typing import ClassVar

import gymnasium
import imageio_ffmpeg
import numpy as np
import pytest
from gymnasium.spaces import Box

from jaxrl.cli.main import main
from tests.training.support import ROOT

RUN = str(ROOT / "tests/runs/format_1/run")
pytestmark = pytest.mark.filterwarnings("ignore:os.fork")  # From the reader of the files.


class Fade(gymnasium.Env):
    """Five steps with the run's spaces. Each is 40 levels redder than the last, in a frame with odd sides."""

    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 10}
    observation_space, action_space = Box(-9, 9, (3,)), Box(-2, 2, (1,))

    def __init__(self, render_mode=None, fault=None):
        self.render_mode, self.fault = render_mode, fault

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return np.zeros(3, np.float32), {}

    def step(self, action):
        self.t += 1
        return np.zeros(3, np.float32), 1.0, self.t == 5, False, {}

    def render(self):
        if self.fault == "screen":
            raise RuntimeError("no display")
        return None if self.fault == "late" and self.t == 3 else np.full((17, 31, 3), (40 * self.t, 0, 90), np.uint8)


class Blind(Fade):
    metadata: ClassVar = {}


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "screens", sys.modules[__name__])
    monkeypatch.setattr(os, "environ", os.environ.copy())


def frames(path):
    reader = imageio_ffmpeg.read_frames(os.path.abspath(path))
    about = next(reader)
    return about["fps"], np.stack([np.frombuffer(x, np.uint8).reshape(*about["size"][::-1], 3) for x in reader])


@pytest.mark.parametrize("name", ["new/a b.mp4", "-x;$y.gif"])
def test_the_file_holds_each_step_of_one_episode_and_stdout_only_the_score(name, capsys):
    assert main(["eval", RUN, "--env", "screens:Fade", "--episodes", "2", "--json", "--video", name]) == 0
    out, err = capsys.readouterr()
    assert json.loads(out)["returns"] == [5, 5]
    assert "5 steps with return 5.00" in err
    fps, video = frames(name)
    assert fps == 10
    np.testing.assert_allclose(video[:, 8, 15], [(40 * t, 0, 90) for t in range(6)], atol=8)


def test_a_compiled_task_is_drawn_by_its_original():
    assert main(f"eval {RUN} --env jaxrl/Pendulum-v1 --max-episode-steps 8 --episodes 1 --video a.mp4".split()) == 0
    fps, video = frames("a.mp4")
    assert (fps, video.shape) == (30, (9, 500, 500, 3))
    rods = [np.argwhere(frame[..., 0] > frame[..., 1].astype(int) + 60).mean(0) for frame in video]
    assert np.linalg.norm(rods[-1] - rods[0]) > 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--video a.avi", "end its name in .mp4 or .gif"),
        ("--video a.mp4 --env jaxrl/Maze-v0", "no Gymnasium original"),
        ("--video a.mp4 --env screens:Blind", "no rgb_array mode"),
        (
            "--video a.mp4 --env screens:Fade --env-arg fault=screen",
            "could not draw a frame (RuntimeError): no display",
        ),
        ("--video a.mp4 --env screens:Fade --env-arg fault=late", "must render uint8[height, width, 3]"),
    ],
)
def test_what_cannot_be_recorded_is_explained_and_an_old_file_is_kept(flags, message, capsys, tmp_path):
    (tmp_path / "a.mp4").write_text("old")
    assert main(["eval", RUN, *flags.split()]) == 2
    assert message in capsys.readouterr().err
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a.mp4": "old"}


def test_the_missing_extra_is_named(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "imageio_ffmpeg", None)
    assert main(["eval", RUN, "--video", "a.mp4"]) == 2
    assert 'pip install ".[video]"' in capsys.readouterr().err
