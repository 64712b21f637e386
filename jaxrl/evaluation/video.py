"""Plays an episode and films it."""

import base64
import contextlib
import dataclasses
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxrl.envs.rendering import drawing, frame_rate
from jaxrl.errors import UsageError
from jaxrl.evaluation.evaluate import EvaluationOptions, Evaluator, paired
from jaxrl.evaluation.functions import Function
from jaxrl.evaluation.policy import Policy
from jaxrl.exports.video import convert, writing_video


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Video:
    """One episode, which a notebook plays.

    Attributes:
        data: The contents of a video file.
        suffix: Its format, ".mp4" or ".gif".
        length: The episode's steps. It has one frame more.
        total_reward: The episode's return.
    """

    data: bytes
    suffix: str
    length: int
    total_reward: float

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Writes it to a file whose name ends in `.mp4` or `.gif`."""
        convert(self.data, self.suffix, file := Path(path).expanduser())
        return file

    def _repr_html_(self) -> str:
        text = base64.b64encode(self.data).decode()
        if self.suffix == ".gif":
            return f'<img alt="{self}" src="data:image/gif;base64,{text}">'
        return f'<video controls autoplay loop muted src="data:video/mp4;base64,{text}"></video>'

    def __repr__(self) -> str:
        return f"Video(length={self.length}, total_reward={self.total_reward:.6g})"


def video(
    policy: Policy | Function,
    env: Any,
    path: str | os.PathLike[str] | None = None,
    *,
    seed: int = 0,
    sample: bool = False,
    max_steps: int | None = None,
) -> Video:
    """Films one episode. It needs the `video` extra.

    Args:
        policy: `run.policy`, or any function from one observation to an action.
        env: Anything that `make` takes and that can draw itself.
        path: A file to write as well, whose name ends in `.mp4` or `.gif`.
        seed: Decides the start and any sampled actions.
        sample: Sample actions instead of taking the greedy ones.
        max_steps: Stops the episode. It defaults to 10,000, or to the time limit if that is longer.
    """
    options = EvaluationOptions(seed=seed, sample=sample, max_steps=max_steps)
    policy, env = paired(policy, env, options)
    with tempfile.TemporaryDirectory() as folder, _without_devices():
        file = Path(folder, "video.mp4") if path is None else Path(path).expanduser()
        with writing_video(file, frame_rate(env)) as add:
            evaluator = Evaluator(policy.agent, drawing(env, add), 1, options.sample)
            (episode,) = evaluator.play(policy, options.seed, options.max_steps)
            if not episode.length:
                raise UsageError(f"An episode of {env.name} had a NaN or infinite action, so it could not go on.")
        return Video(file.read_bytes(), file.suffix.lower(), int(episode.length), float(episode.total))


@contextlib.contextmanager
def _without_devices() -> Iterator[None]:
    """Keeps pygame from looking for a screen and a sound card, unless the user has chosen its drivers."""
    unset = {"SDL_VIDEODRIVER", "SDL_AUDIODRIVER"} - os.environ.keys()
    os.environ.update(dict.fromkeys(unset, "dummy"))
    try:
        yield
    finally:
        for name in unset:
            del os.environ[name]
