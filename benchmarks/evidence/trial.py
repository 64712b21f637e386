"""One run, in a process of its own: `python -m benchmarks.evidence.trial JOB`, where the job is JSON.

The clock is the CPU time of the process, which is held to one core. It covers imports, compiling and training, and
leaves out only the final scoring. Unlike the time of day, it does not count what other programs take from that core.
"""

import importlib.metadata
import json
import math
import os
import sys
import time
from typing import Any

POINTS = 40
NEVER = 2**30


class Curve:
    """The returns of training episodes, against steps and seconds."""

    def __init__(self, job: dict[str, Any]) -> None:
        self.limit = job.get("seconds") or math.inf
        self.points: list[tuple[int, float, float, float]] = []
        self.steps, self.seconds = 0, 0.0

    def add(self, steps: int, mean: float, episodes: float) -> bool:
        """Takes in the episodes that have ended since the last call, and returns whether the time is up."""
        self.steps, self.seconds = steps, time.process_time()
        if episodes:
            self.points.append((steps, self.seconds, mean * episodes, episodes))
        return self.seconds >= self.limit

    def row(self) -> dict[str, Any]:
        """Each point has the mean of the episodes in one equal stretch of the run, and stands at the last of them."""
        stretches: dict[int, list[tuple]] = {}
        for point in self.points:
            stretches.setdefault(math.ceil(POINTS * point[0] / self.steps), []).append(point)
        curve = {
            "steps": [points[-1][0] for points in stretches.values()],
            "seconds": [round(points[-1][1], 1) for points in stretches.values()],
            "return": [round(sum(x[2] for x in xs) / sum(x[3] for x in xs), 2) for xs in stretches.values()],
        }
        return {"steps": self.steps, "seconds": round(self.seconds, 1), "curve": curve}


def with_jaxrl(job: dict[str, Any], curve: Curve) -> dict[str, Any]:
    import jaxrl as rl
    from benchmarks.defaults.trial import score
    from jaxrl.recipes.lookup import find

    env, mark, latest = rl.make(job["task"], **job["env"]), job.get("mark"), {}
    agent = find(job["agent"])(env, **job["keywords"])

    def watch(report: dict[str, Any]) -> bool:
        latest.update(report)
        late = curve.add(report["step"], report.get("return", 0), report.get("episodes", 0))
        return late or (mark is not None and report.get("eval_return", -math.inf) >= mark)

    every = {"log_every": job["every"]} | ({} if mark is None else {"eval_every": job["every"], "eval_episodes": 20})
    run = rl.train(agent, env, steps=job["steps"] or NEVER, seed=job["seed"], callback=watch, progress=False, **every)
    # A task without a prefix is Gymnasium's, which the peer can be scored on from the same starts.
    greedy = rl.evaluate(run.policy, env).mean_return if "/" in job["task"] else score(run.policy, job["task"])
    solved = {} if mark is None else {"solved": latest.get("eval_return", -math.inf) >= mark}
    return {"mean_return": greedy, "settings": dict(agent.settings)} | solved


def with_sbx(job: dict[str, Any], curve: Curve) -> dict[str, Any]:
    import sbx

    from benchmarks.defaults.trial import score

    model = getattr(sbx, job["agent"].upper())("MlpPolicy", job["task"], seed=job["seed"], **job["keywords"])

    def watch(variables: dict[str, Any], _: Any) -> bool:
        episode = variables["infos"][0].get("episode")
        return not curve.add(model.num_timesteps, float(episode["r"]) if episode else 0, bool(episode))

    model.learn(job["steps"] or NEVER, callback=watch)
    greedy = score(lambda obs: model.predict(obs, deterministic=True)[0], job["task"])
    return {"mean_return": greedy, "version": importlib.metadata.version("sbx-rl")}


if __name__ == "__main__":
    job = json.loads(sys.argv[1])
    os.sched_setaffinity(0, {job["core"]})  # Before any library counts the cores.
    curve = Curve(job)
    result = {"jaxrl": with_jaxrl, "sbx": with_sbx}[job["library"]](job, curve)
    print(json.dumps(result | {"mean_return": round(result["mean_return"], 2)} | curve.row()))
