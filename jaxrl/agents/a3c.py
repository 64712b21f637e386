"""Asynchronous advantage actor-critic."""

import dataclasses
import functools
import math
from dataclasses import KW_ONLY

import jax
from jax import Array

from jaxrl.agents.a2c import A2CSettings, actor_critic_loss
from jaxrl.agents.actors import Act, Sample, Wrapper
from jaxrl.agents.assemble import on_policy, optimizer
from jaxrl.agents.networks import Networks
from jaxrl.agents.recipe import ANY, recipe
from jaxrl.core.agent import Agent
from jaxrl.core.apply import Apply, named_key
from jaxrl.core.errors import UsageError
from jaxrl.core.keywords import count, setting
from jaxrl.core.spaces import Spaces
from jaxrl.core.types import Params, State, Tree
from jaxrl.learners import Advantages, Gradient, ParameterServer, VTrace, Workers
from jaxrl.learners.server import RULES
from jaxrl.learners.workers import WORKERS, worker_keys
from jaxrl.networks import state_value
from jaxrl.objectives.policies import batch_size


class A3CSettings(A2CSettings):
    learning_rate: float = 5e-4  # Stale gradients overshoot at the rate of A2C.
    num_envs: int = 32  # Each of the four workers has the batch of A2C.
    num_workers: int | None = count(
        default=None, help="Workers that share the environments; by default 4, or 2 or 1 if 4 cannot.", high=1024
    )
    lag: int = count(default=0, help="Further rollouts for which a worker keeps its params.", low=0, high=1024)
    rule: str = setting(default="arrival", help="What the server does with stale gradients.", choices=RULES)
    vtrace: bool = setting(default=False, help="Fetch before each gradient, and correct for the params that acted.")


class Stale(Wrapper):
    """Explores in each block of environments with its worker's params, as the `Workers` learner left them.

    Greedy actions, a trained policy and a batch of other than `num_envs` rows all use the global params.
    """

    _: KW_ONLY
    num_envs: int

    def policy_state(self, state: State) -> State:
        return {name: x for name, x in super().policy_state(state).items() if name != WORKERS}

    def act(self, apply: Apply, step: Array, obs: Tree, carry: Tree, key: Array, *, greedy: bool) -> Act:
        if greedy or WORKERS not in apply.state or batch_size(obs) != self.num_envs:
            return self.actor.act(apply, step, obs, carry, key, greedy=greedy)

        def work(params: Params, obs: Tree, carry: Tree, key: Array) -> Act:
            own = Apply(params, apply.state, named_key(key, "networks"))
            return self.actor.act(own, step, obs, carry, key, greedy=False)

        n = len(jax.tree.leaves(apply.state[WORKERS])[0])
        obs, carry = jax.tree.map(lambda x: x.reshape(n, self.num_envs // n, *x.shape[1:]), (obs, carry))
        acted = jax.vmap(work)(apply.state[WORKERS], obs, carry, worker_keys(key, n))
        return jax.tree.map(lambda x: x.reshape(self.num_envs, *x.shape[2:]), acted)


@recipe(A3CSettings, ANY)
def a3c(spaces: Spaces, s: A3CSettings) -> Agent:
    """A3C (Mnih et al. 2016): workers act and take gradients on stale params, and a server applies them in turn."""
    workers = s.num_workers or math.gcd(s.num_envs, 4)
    if s.num_envs % workers:
        raise UsageError(f"num_envs={s.num_envs} is no multiple of num_workers={workers}. Change one of them.")
    n = Networks(spaces, s, policy=s.policy_head, critic=state_value)
    estimator = functools.partial(VTrace, policy=n.policy) if s.vtrace else Advantages
    gradient = Gradient(actor_critic_loss(n, s))
    worker = estimator(n.critic, gradient, gamma=s.gamma, lam=s.lam, standardize=False, view=n.view)
    # The history reaches back to the oldest copy that a worker can hold.
    server = ParameterServer(optimizer(s), rule=s.rule, history=max(20, workers * (s.lag + 1)))
    learner = Workers(worker, server, num_workers=workers, lag=s.lag, refetch=s.vtrace)
    agent = on_policy(s, n, Sample(n.policy, record=("log_prob",) if s.vtrace else ()), learner)
    return dataclasses.replace(agent, actor=Stale(agent.actor, num_envs=s.num_envs))
