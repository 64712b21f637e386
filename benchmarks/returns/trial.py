"""One run, in a process of its own: `python -m benchmarks.returns.trial ARM CORE`. The arm is JSON, with one seed.

The clock is the CPU time of the process, which is held to one core. It covers imports, compiling and training, and
leaves out only the final scoring. Unlike the time of day, it does not count what other programs take from that core.
"""

import importlib
import json
import math
import os
import pkgutil
import sys
import time
from typing import Any

from benchmarks.returns.arm import Arm

POINTS, NEVER = 40, 2**30
MODULES = {"sb3": "stable_baselines3", "sbx": "sbx"}


class Curve:
    """Returns against steps and seconds."""

    def __init__(self, arm: Arm) -> None:
        self.arm, self.points = arm, list[tuple[int, float, float, float]]()

    def add(self, steps: int, mean: float, episodes: float) -> bool:
        """Takes in the episodes that have ended since the last call, and returns whether the time is up."""
        if episodes:
            self.points.append((steps, time.process_time(), mean * episodes, episodes))
        return time.process_time() >= (self.arm.seconds or math.inf)

    def figures(self, steps: int) -> dict[str, Any]:
        """Each point has the mean of the episodes in one equal stretch of the run, and stands at the last of them."""
        stretches: dict[int, list[tuple]] = {}
        for point in self.points:
            stretches.setdefault(math.ceil(POINTS * point[0] / steps), []).append(point)
        curve = {
            "steps": [points[-1][0] for points in stretches.values()],
            "seconds": [round(points[-1][1], 1) for points in stretches.values()],
            "return": [round(sum(x[2] for x in xs) / sum(x[3] for x in xs), 2) for xs in stretches.values()],
        }
        kept = {"evaluations" if self.arm.looks else "curve": curve} if self.arm.every else {}
        return {"steps": steps, "seconds": round(time.process_time(), 1)} | kept


def named(module: Any, name: str) -> Any:
    """A function of the module, or `module:name`."""
    return pkgutil.resolve_name(name) if ":" in name else getattr(module, name)


def with_jaxrl(arm: Arm, seed: int) -> dict[str, Any]:
    import jaxrl as rl
    from benchmarks.returns import data, scores

    env, curve, mark = arm.make(), Curve(arm), math.inf if arm.mark is None else arm.mark

    def watch(report: dict[str, Any]) -> bool:
        if arm.looks:
            return curve.add(report["step"], report["eval_return"], 1) or report["eval_return"] >= mark
        return curve.add(report["step"], report.get("return", 0), report.get("episodes", 0))

    options = {"log_every": arm.every, "callback": watch} if arm.every else {}
    options |= {"eval_every": arm.every, "eval_episodes": arm.looks} if arm.looks else {}
    options |= {"data": named(data, arm.data)()} if arm.data else {}
    run = rl.train(arm.build(env), env, steps=arm.steps or NEVER, seed=seed, progress=False, **options)
    figures = curve.figures(run.steps)
    figures |= {} if arm.mark is None else {"solved": run.evaluations[-1]["mean_return"] >= mark}
    arm, env = (other := arm.replace(**arm.scored_on), other.make()) if arm.scored_on else (arm, env)
    for name in arm.scores:
        figures |= named(scores, name)(arm, env, run, seed)
    return figures


def with_peer(arm: Arm, seed: int) -> dict[str, Any]:
    """The arm's `env` may have `n_envs`, and `normalize` for the peer's own wrapper around observations."""
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    from benchmarks.returns.starts import play

    library, curve = importlib.import_module(MODULES[arm.library]), Curve(arm)
    envs = make_vec_env(arm.task, arm.env.get("n_envs", 1), seed, env_kwargs={"render_mode": None})
    envs = VecNormalize(envs, norm_reward=False) if arm.env.get("normalize") else envs
    name = {x.lower(): x for x in library.__all__}[arm.agent]
    model = getattr(library, name)("MlpPolicy", envs, seed=seed, **arm.keywords)

    def watch(variables: dict[str, Any], _: Any) -> bool:
        returns = [float(info["episode"]["r"]) for info in variables["infos"] if "episode" in info]
        return not curve.add(model.num_timesteps, sum(returns) / max(len(returns), 1), len(returns))

    def act(obs: Any) -> Any:
        return model.predict(envs.normalize_obs(obs) if arm.env.get("normalize") else obs, deterministic=True)[0]

    model.learn(arm.steps or NEVER, callback=watch)
    figures = curve.figures(model.num_timesteps) | {"version": library.__version__}
    return figures | {"return": play(act, arm.task, arm.episodes)}


def with_no_agent(arm: Arm, seed: int) -> dict[str, Any]:
    """Uniform actions, or with the keyword `zero` none."""
    from benchmarks.returns.starts import play_uniform, play_zero

    task = arm.task.removeprefix("jaxrl/")
    score = play_zero(task, arm.episodes) if arm.keywords.get("zero") else play_uniform(task, arm.episodes, seed)
    return Curve(arm).figures(0) | {"return": score}


if __name__ == "__main__":
    os.sched_setaffinity(0, {int(sys.argv[2])})  # Before any library counts the cores.
    reply, arm = os.fdopen(os.dup(1), "w"), Arm(**json.loads(sys.argv[1]))
    os.dup2(2, 1)  # Whatever a library prints must not pass for the reply.
    train = with_peer if arm.library != "jaxrl" else with_jaxrl if arm.agent else with_no_agent
    train = pkgutil.resolve_name(arm.trial) if arm.trial else train
    print(json.dumps(train(arm, arm.seeds[0]), default=float), file=reply, flush=True)
