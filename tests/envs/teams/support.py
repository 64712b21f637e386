"""An agent that keeps what it is given, and helpers that the tests of teams share."""

import jax
import jax.numpy as jnp

import jaxrl as rl

QUIET = {"progress": False}
SMALL = {"hidden": (8,), "num_envs": 2, "horizon": 8, "epochs": 1, "minibatches": 2}


class Keep(rl.Learner):
    def init(self, train_state, batch):
        return train_state.with_new_slot("kept", batch.with_extras(mask=batch.mask))

    def update(self, train_state, batch, key):
        return train_state.with_slot("kept", batch.with_extras(mask=batch.mask)), rl.Aux({})


class Counting(rl.Actor):
    """Takes random legal actions, and records how many steps its carry has seen."""

    spaces: object

    def initial_carry(self, n):
        return jnp.zeros(n, jnp.int32)

    def act(self, apply, step, obs, carry, key, *, greedy):
        if self.spaces.continuous:
            action = jax.random.uniform(key, (len(carry), self.spaces.action_size), minval=-1)
        else:
            legal = obs["action_mask"] != 0 if self.spaces.masked else jnp.ones((len(carry), *self.spaces.choices))
            action = jax.random.categorical(key, jnp.where(legal, 0, -jnp.inf))
        return action, carry + 1, {"age": carry}


def keeper(spaces, horizon, num_envs=1):
    return rl.Agent(
        spaces=spaces, networks=[], actor=Counting(spaces), learner=Keep(), horizon=horizon, num_envs=num_envs
    )


def first_rollout(env, horizon, *, num_envs=1, state=False):
    """The run of one rollout, and the trajectory that its learner was given."""
    agent = keeper(env.spaces.with_state() if state else env.spaces, horizon, num_envs)
    run = rl.train(agent, env, steps=horizon * num_envs, **QUIET)
    return run, jax.device_get(run.state.slots["kept"])
