"""The call that made `format_2.tar.xz`.

Until format 2 is released, `python -m tests.runs.released.format_2` remakes it.
"""

import contextlib
import json
import tarfile
import tempfile
from pathlib import Path

import jaxrl as rl
from tests.runs.released.cases import OFF, OPTIONS, PENDULUM, STEPS
from tests.runs.released.retired import behavior

ARCHIVE = Path(__file__).with_name("format_2.tar.xz")


def train(out, steps):
    env = rl.make(PENDULUM, max_episode_steps=5)
    agent = rl.agents.sac(env, **OFF, n_step=2, prioritized=True, updates=1)
    return rl.train(agent, env, **OPTIONS | {"eval_every": STEPS, "eval_episodes": 1}, steps=steps, out=out)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root, tarfile.open(ARCHIVE, "w:xz") as archive, contextlib.chdir(root):
        Path("expected.json").write_text(json.dumps(behavior(train("run", STEPS))))
        archive.add(root, ".", filter=lambda entry: entry.replace(uname="", gname="", mtime=0, deep=False))
