"""rejax's side: its whole training function under one `jit`, with evaluation turned off. Seeds are vmapped."""

from typing import Any

import jax
import jax.numpy as jnp
import rejax
from rejax.evaluate import evaluate

from benchmarks.race.worker import Runner
from benchmarks.race.workload import EPISODES, Workload


def build(workload: Workload) -> Any:
    settings = workload.keywords
    shared = {name: settings[name] for name in ("learning_rate", "gamma", "num_envs")}
    shared |= {"env": workload.task, "total_timesteps": workload.steps, "eval_freq": workload.steps}
    if workload.agent == "sac":
        return rejax.SAC.create(
            hidden_layer_sizes=settings["hidden"],  # Inside agent_kwargs, where PPO takes it, SAC ignores it.
            agent_kwargs={"activation": settings["activation"]},
            batch_size=settings["batch_size"],
            buffer_size=settings["capacity"],
            fill_buffer=settings["warmup"],
            num_epochs=settings["updates"],
            polyak=0.995,
            **shared,
        )
    return rejax.PPO.create(
        agent_kwargs={"activation": settings["activation"], "hidden_layer_sizes": settings["hidden"]},
        num_steps=settings["horizon"],
        num_epochs=settings["epochs"],
        num_minibatches=settings["minibatches"],
        max_grad_norm=settings["max_grad_norm"],
        ent_coef=settings["entropy"],
        **shared,
    )


class Rejax(Runner):
    packages = ("rejax", "gymnax", "flax", "optax", "jax", "jaxlib")

    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        self.algo = build(workload).replace(skip_initial_evaluation=True, eval_callback=lambda *_: ())
        self.compiled = jax.jit(jax.vmap(self.algo.train) if workload.seeds > 1 else self.algo.train)
        self.score = jax.jit(jax.vmap(self._score) if workload.seeds > 1 else self._score)

    def train(self, seed: int) -> None:
        key, seeds = jax.random.PRNGKey(seed), self.workload.seeds
        self.state, _ = jax.block_until_ready(self.compiled(jax.random.split(key, seeds) if seeds > 1 else key))

    def solve(self, seed: int, goal: float, every: int, most: int) -> int | None:
        algo = self.algo.replace(total_timesteps=every, eval_freq=every)

        def strong(state: Any) -> Any:  # A weak type in the first state would cost a second compilation.
            return jax.tree.map(lambda x: jnp.asarray(x, jnp.result_type(x)), state)

        advance = jax.jit(lambda state: strong(algo.train(train_state=state)[0]))
        self.state = jax.jit(lambda key: strong(algo.init_state(key)))(jax.random.PRNGKey(seed))
        for steps in range(every, most + 1, every):
            self.state = advance(self.state)
            if self.mean_return() >= goal:
                return steps
        return None

    def mean_return(self) -> float:
        return float(self.score(self.state.actor_ts.params).mean())

    def _score(self, params: Any) -> jax.Array:
        algo, actor = self.algo, self.algo.actor

        def greedy(obs: jax.Array, key: jax.Array) -> jax.Array:  # rejax's own `make_act` samples.
            mode = actor.apply(params, obs[None], method="_action_dist").mode()[0]
            return mode if algo.discrete else actor.action_loc + actor.action_scale * jnp.tanh(mode)

        limit = algo.env_params.max_steps_in_episode
        _, returns = evaluate(greedy, jax.random.PRNGKey(1), algo.env, algo.env_params, EPISODES, limit)
        return returns.mean()
