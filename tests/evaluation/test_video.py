import base64
import re

import numpy as np
import pytest

import jaxrl as rl
from tests.cli.test_video import Fade, frames
from tests.training.support import Clock

pytestmark = pytest.mark.filterwarnings("ignore:os.fork")  # From the reader of the files.


@pytest.mark.parametrize("first", [None, "first.gif"])
def test_a_notebook_gets_the_file_that_is_saved_in_either_format(first, tmp_path):
    video = rl.video(lambda obs: 0.0, Fade, first and tmp_path / first)
    assert repr(video) == "Video(length=5, total_reward=5)"
    for path in (video.save(tmp_path / "new/a.mp4"), video.save(tmp_path / "a.gif"), *tmp_path.glob("first.*")):
        fps, pixels = frames(path)
        assert fps == 10
        np.testing.assert_allclose(pixels[:, 8, 15], [(40 * t, 0, 90) for t in range(6)], atol=8)
    kind, text = re.search(r'src="data:\w+/(\w+);base64,(.*?)"', video._repr_html_()).groups()
    assert base64.b64decode(text) == (tmp_path / first if first else tmp_path / "new/a.mp4").read_bytes()
    assert kind == ("gif" if first else "mp4")
    with pytest.raises(rl.UsageError, match=r"end its name in \.mp4 or \.gif"):
        video.save(tmp_path / "a.avi")


def test_filming_leaves_the_environment_as_it_was():
    env = rl.make(Fade, action_repeat=2)
    assert rl.video(lambda obs: 0.0, env).length == 3
    assert env.build().render_mode is None and not env.same_thread


@pytest.mark.parametrize(("env", "action", "message"), [(Clock, 0.0, "cannot be recorded"), (Fade, np.nan, "NaN")])
def test_what_cannot_be_filmed(env, action, message):
    with pytest.raises(rl.UsageError, match=message):
        rl.video(lambda obs: action, env)
