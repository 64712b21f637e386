"""Makes any agent curious."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax

from jaxrl.agents.settings import Settings
from jaxrl.core.agent import Agent
from jaxrl.core.learner import TrainState
from jaxrl.core.network import Network
from jaxrl.core.transition import Transition
from jaxrl.core.types import State, Tree
from jaxrl.learners import Chain, Curious, Minimize, Replay, Rewrite
from jaxrl.networks.curiosity import forward_model, icm_encoder, inverse_model
from jaxrl.networks.images import has_images
from jaxrl.objectives import ICM

_BATCH_SIZE, _MEMORY = 64, 8192


def curious(agent: Agent, s: Settings, normalized: Callable[[State, Tree], Tree]) -> Agent:
    """`agent`, paid a bonus on each fresh step, before reward scaling, n-step sums and replay can see it.

    The model learns from a short replay of its own, so it gets whole batches of single steps from any agent.
    """
    spaces, width = agent.spaces, s.curiosity_size
    encoder = Network("icm_encoder", icm_encoder(spaces, width), precision=s.precision)
    inverse = Network("icm_inverse", inverse_model(spaces, width), precision=s.precision)
    forward = Network("icm_forward", forward_model(spaces, width), precision=s.precision)
    icm = ICM(encoder, inverse, forward, detach=True)

    def bare(_: TrainState, batch: Transition) -> Transition:
        return batch.replace(extras={"mask": batch.mask})

    def view(train_state: TrainState, batch: Transition) -> Transition:
        # The environment saw the clipped action, and nothing in its response tells how far out the stored one was.
        clip = (lambda x: jnp.clip(x, -1, 1) if x.dtype.kind == "f" else x) if spaces.bounded else (lambda x: x)
        obs, next_obs = (normalized(train_state.state, x) for x in (batch.obs, batch.next_obs))
        return batch.replace(obs=obs, action=jax.tree.map(clip, batch.action), next_obs=next_obs)

    fit = Replay(
        Rewrite(view, Minimize(icm, s.optimizer or optax.adam(s.curiosity_rate))),
        capacity=max(_MEMORY, 2 * agent.rollout_steps),
        batch_size=_BATCH_SIZE,
        updates=max(agent.rollout_steps // _BATCH_SIZE, 1),
        share_frames=has_images(spaces),
        name="curiosity_replay",
    )
    obs = normalized({}, spaces.zero_obs(2))
    code = jnp.zeros(jax.eval_shape(lambda: encoder(encoder.init(jax.random.key(0), obs), obs)).shape)
    return dataclasses.replace(
        agent,
        networks=[*agent.networks, (encoder, obs), (inverse, code, code), (forward, code, spaces.zero_action(2))],
        learner=Chain(Curious(icm, agent.learner, weight=s.curiosity_weight, view=view), Rewrite(bare, fit)),
    )
