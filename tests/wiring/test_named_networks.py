"""Roles of any name, networks that a loss brings, and a recipe's policy that is made of several."""

import distrax
import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary

import jaxrl as rl
from jaxrl.envs.spaces import describe
from tests.objectives.tables import KEY

ENV = rl.make("jaxrl/Pendulum-v1")
SMALL = {"hidden": (4,), "batch_size": 4, "capacity": 64, "warmup": 4, "updates": 1}


def linear(obs):
    return hk.Linear(1)(obs)


def dynamics(obs, action):
    return hk.Linear(3)(jnp.hstack([obs, action]))


class Predict(rl.Objective):
    model: rl.Network

    def per_sample(self, apply, batch, key):
        return jnp.sum((apply(self.model, batch.obs, batch.action) - batch.next_obs) ** 2, -1), {}


def critic_loss(n):
    return rl.SoftTD(n.policy, n.critic, n.target, alpha=n.alpha) + Predict(n.add("model", dynamics))


def shifted(apply, policy, critic, shift, obs):
    base = apply(policy, obs)
    slope = jax.grad(lambda action: apply.frozen(critic, obs, action).sum())(base.mode())
    return rl.SquashedNormal(base.loc + apply(shift, obs) * slope, base.scale)


def shapes(examples):
    return {network.name: [x.shape for x in inputs] for network, *inputs in examples}


@pytest.mark.slow
def test_own_networks_are_trained_saved_and_resumed(tmp_path):
    policy = rl.Composite(shifted, "policy", "critic", rl.Network("shift", linear))
    agent = rl.agents.sac(ENV, policy=policy, critic_loss=critic_loss, **SMALL)
    assert shapes(agent.networks).items() >= {"model": [(2, 3), (2, 1)], "shift": [(2, 3)]}.items()
    options = {"progress": False, "eval_every": 0, "log_every": 8}
    early = jax.device_get(rl.train(agent, ENV, steps=8, out=tmp_path, **options).state.params)
    resumed, whole = (rl.train(agent, ENV, steps=16, out=out, **options) for out in (tmp_path, None))
    jax.tree.map(np.testing.assert_array_equal, resumed.state.params, whole.state.params)
    for name in ("model", "shift"):
        assert np.all(whole.state.params[name]["linear"]["w"] != early[name]["linear"]["w"])
    obs = np.ones(3, np.float32)
    np.testing.assert_array_equal(rl.load(tmp_path, agent).policy(obs), whole.policy(obs))


def test_any_role_is_a_head_a_scalar_or_a_number():
    s, cost = rl.wiring.Common(hidden=(4,), precision="bfloat16"), rl.Scalar("multiplier", 1.0)
    n = rl.wiring.networks(ENV.spaces, s, cost_critic=rl.networks.action_values, price=cost, limit=2.0, spare=None)
    n.add("clock", lambda time: time, jnp.zeros(2))
    assert shapes(n.examples) == {"multiplier": [], "cost_critic": [(2, 3), (2, 1)], "clock": [(2,)]}
    assert (n.price, n.limit, n.policy, n.target) == (cost, 2.0, None, None)
    assert n.cost_critic.precision == n.clock.precision == "bfloat16"
    with pytest.raises(AttributeError, match=r"'cost_critc'.*cost_critic"):
        _ = n.cost_critc


def test_an_added_network_reads_the_torso_and_needs_a_free_name():
    s = rl.wiring.Joint(hidden=(4,), recurrent="lstm", recurrent_size=5)
    n = rl.wiring.networks(ENV.spaces, s, policy=s.policy_head, critic=rl.networks.state_value)
    n.add("probe", linear)
    assert shapes(n.examples)["probe"] == [(2, 5)]
    for role, network in (("probe", linear), ("torso", linear), ("add", linear), ("x", rl.Network("target", linear))):
        with pytest.raises(rl.UsageError, match="already"):
            n.add(role, network)


def test_the_target_of_a_composite_policy_lags_its_first_part():
    s = rl.wiring.Common(policy=rl.Composite(shifted, rl.Network("mine", linear), "critic", 0.5))
    n = rl.wiring.networks(ENV.spaces, s, policy=rl.networks.squashed_policy, critic=rl.networks.action_values)
    assert n.target_policy.parts == (n.policy.parts[0].renamed("target_policy"), n.critic, 0.5)
    assert list(shapes(n.examples)) == ["mine", "critic"]


def test_a_composite_policy_is_masked():
    spaces = describe(Dict(seen=Box(0, 1, (1,)), action_mask=MultiBinary(3)), Discrete(3))
    last = rl.Composite(lambda apply, policy, obs: distrax.Categorical(jnp.arange(3.0) + obs["seen"]), "policy")
    n = rl.wiring.networks(spaces, rl.wiring.Common(hidden=(4,), policy=last), policy=rl.networks.stochastic_policy)
    assert n.policy({}, {"seen": jnp.zeros((1, 1)), "action_mask": jnp.array([[1, 1, 0]])}, key=KEY).mode() == 1


@pytest.mark.parametrize(("roles", "message"), [(("policy", "critc"), "role 'critc'"), (("critic",), "first part")])
def test_a_wrong_role_is_refused(roles, message):
    with pytest.raises(rl.UsageError, match=message):
        rl.agents.sac(ENV, policy=rl.Composite(shifted, *roles))
