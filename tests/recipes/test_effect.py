"""A keyword that cannot take effect is refused. Nothing here is compiled: a recipe says so when it is called."""

import json
import math

import haiku as hk
import numpy as np
import optax
import pytest

import jaxrl as rl
from jaxrl.recipes.effect import idle, require_effect, tolerating
from jaxrl.runs import resuming
from jaxrl.runs.description import Description

BOX, POLE = (rl.make(f"jaxrl/{name}").spaces for name in ("Pendulum-v1", "CartPole-v1"))
SGD, OWN = {"optimizer": optax.sgd(0.1)}, {"policy": abs, "critic": abs}
PPO, DQN, SAC = rl.agents.ppo, rl.agents.dqn, rl.agents.sac


class Blind(rl.Objective):
    """A loss that reads no keyword."""


class Scaled(rl.Objective):
    """A loss that has a number under a name of its own, or a function that gives it."""

    critic: rl.Network
    scale: object

    def per_sample(self, apply, batch, key):
        return apply(self.critic, batch.obs)[:, 0] * (self.scale() if callable(self.scale) else self.scale), {}


def blind(n):
    return Blind()


@pytest.mark.parametrize(
    ("recipe", "name", "value", "without", "within"),
    [
        ("a2c", "curiosity_weight", 1.0, {}, {"curiosity": True}),
        ("a2c", "curiosity_rate", 1.0, {"curiosity": True} | SGD, {"curiosity": True}),
        ("a2c", "reward_clip", 0.1, {"normalize": False}, {}),
        ("a2c", "learning_rate", 0.1, SGD, {}),
        ("a2c", "entropy", 0.5, {"policy_loss": blind}, {"critic_loss": blind}),
        ("a2c", "lam", 0.5, {"horizon": 1}, {}),
        ("awr", "entropy", 0.5, {}, {"policy": abs}),
        ("awr", "weight_decay", 0.5, {"policy_loss": blind, "critic_loss": blind}, {"policy_loss": blind}),
        ("ppo", "std", 0.1, {"policy": abs}, {}),
        ("ppo", "hidden", (4,), OWN, {"policy": abs}),
        ("ppo", "hidden", (4,), OWN, OWN | {"recurrent": "lstm"}),
        ("ppo", "recurrent_size", 4, {"recurrent": lambda: hk.GRU(2)}, {"recurrent": "lstm"}),
        ("ppo", "minibatches", 32, {"recurrent": "lstm"}, {}),
        ("ppo_kl", "minibatches", 3, {}, {"num_envs": 6}),
        ("reinforce", "value_weight", 2.0, {"baseline": False}, {}),
        ("sac", "burn_in", 2, {}, {"recurrent": "lstm"}),
        ("sac", "target_entropy", 0.5, {"learn_alpha": False}, {}),
        ("sac", "reduce", "mean", {"critics": 1}, {}),
        ("sac", "critics", 3, {"critic": rl.Network("critic", abs)}, {"critic": abs}),
        ("sac", "layer_norm", False, {"critic": abs}, {"policy": abs}),
        ("td3", "policy_rate_scale", 0.5, SGD, {}),
        ("td3", "gamma", 0.5, {"critic_loss": blind}, {"policy_loss": blind}),
        ("sql", "ramp_steps", 5, {"policy_loss": blind}, {}),
        ("rebrac", "cloning", 5.0, {"policy_loss": blind}, {}),
    ],
)
def test_a_keyword_is_refused_only_where_it_has_no_effect(recipe, name, value, without, within):
    build = rl.agents.RECIPES[recipe]
    assert build(BOX, **within, **{name: value}).settings[name] == value
    assert name in idle(build(BOX, **without)) or name == "minibatches"
    with pytest.raises(rl.UsageError, match=f"{name} has no effect in {recipe}, since"):
        build(BOX, **without, **{name: value})


def test_what_the_spaces_or_the_method_rule_out_is_refused():
    for build, spaces, name, value in [
        (PPO, POLE, "std", 0.1),
        (rl.agents.crossq, BOX, "tau", 0.5),
        (rl.agents.deepmimic, BOX, "entropy", 0.5),
    ]:
        with pytest.raises(rl.UsageError, match=f"{name} has no effect"):
            build(spaces, **{name: value})
    assert not {"hidden", "activation"} & idle(rl.agents.fql(BOX, **OWN)).keys()  # Its flow has them.


def test_defaults_and_presets_are_not_the_callers_mistake():
    @rl.recipe(extends=PPO, defaults={"curiosity_weight": 1.0})
    def mine(env, *, learning_rate=0.1, **settings):
        return PPO(env, optimizer=optax.sgd(learning_rate), recurrent_size=8, **settings)

    maze = rl.agents.preset("ppo", "TMaze-v0")
    agents = [mine(POLE, learning_rate=0.5), PPO(POLE, **maze | {"epochs": 1}), PPO.with_preset(maze)(POLE)]
    agents.append(PPO(POLE, **maze | {"hidden": (8,), "num_envs": 4, "horizon": 8, "epochs": 1, "entropy": 0.0}))
    assert all("recurrent_size" in idle(x) for x in [*agents, PPO(POLE, **PPO(POLE).settings)])
    for build, keywords in [(mine, {"curiosity_weight": 2.0}), (PPO, maze | {"recurrent_size": 8})]:
        with pytest.raises(rl.UsageError, match="has no effect"):
            build(POLE, **keywords)


def test_a_keyword_that_a_derived_recipe_brings_into_effect_is_taken():
    @rl.recipe(extends=PPO)
    def curious(env, **settings):
        return PPO(env, curiosity=True, **settings)

    assert curious(POLE, curiosity_weight=1.0).settings["curiosity_weight"] == 1


def test_a_users_keyword_declares_what_it_needs():
    @rl.recipe
    def mine(env, *, wary=False, caution: float = rl.setting(0.5, needs="wary")):
        return PPO(env)

    assert mine(POLE, wary=True, caution=1).settings["caution"] == 1
    with pytest.raises(rl.UsageError, match="caution has no effect in mine, since it needs wary, which is False"):
        mine(POLE, caution=1)
    with pytest.raises(rl.UsageError, match="Did you mean 'wary'"):
        rl.recipe(lambda env, wary=False, caution=rl.setting(0.5, needs="warry"): None)


def test_in_a_grid_one_agent_that_it_affects_is_enough():
    with tolerating():
        agents = [PPO(POLE, curiosity=x, curiosity_weight=1.0) for x in (False, True)]
    require_effect(agents)
    with pytest.raises(rl.UsageError, match="curiosity_weight has no effect"):
        require_effect(agents[:1])


def test_a_run_that_recorded_such_a_keyword_keeps_it_when_the_call_leaves_it_out(tmp_path):
    with tolerating():
        then = PPO(POLE, curiosity_weight=1.0, gamma=0.5)
    run = Description.read(tmp_path, {"settings": {"agent": "ppo", "keywords": json.loads(json.dumps(then.settings))}})
    now = resuming.Stored(tmp_path, {tmp_path: run}).agent_as_begun(PPO(POLE)).settings
    assert (now["curiosity_weight"], now["gamma"]) == (1, 0.5)


@pytest.mark.parametrize(
    "loss",
    [
        lambda n: rl.QLearning(n.critic, n.target, gamma=n.settings.gamma),
        lambda n: rl.QLearning(n.critic, n.target, gamma=0.5, reduce=lambda q: q[0]),
        lambda n: rl.QLearning(n.critic, n.target, gamma=0.5) + rl.QLearning(n.critic, n.target, name="far"),
        lambda n: Blind() / (1 + n.settings.gamma),
        lambda n: Blind() * math.log(1 - n.settings.gamma),
        lambda n: rl.QLearning(n.critic, n.target, gamma=np.float32(0.5)),
        lambda n: Scaled(n.critic, 0.5),
        lambda n: Scaled(n.critic, lambda: n.settings.gamma),
    ],
)
def test_a_loss_that_has_the_discount_is_taken(loss):
    assert "gamma" not in idle(DQN(POLE, gamma=0.5, critic_loss=loss))


def test_a_keyword_of_a_group_must_be_read_when_the_agent_is_built_or_traced():
    @rl.recipe(defaults={"normalize": False})
    def mine(spaces, s: rl.wiring.OnPolicy):
        critic = rl.Network("critic", lambda obs: hk.nets.MLP([*s.hidden, 2])(obs))
        step = rl.Minimize(Scaled(critic, lambda: s.lam), rl.wiring.optimizer(s))
        actor = rl.actors.Greedy(critic, choose=lambda q: q.argmax(-1))
        agent = rl.Agent(spaces=spaces, networks=[(critic, spaces.zero_obs(1))], actor=actor, learner=step)
        return rl.wiring.on_policy(agent, s)

    unused = idle(mine(POLE, hidden=(2,), lam=0.5, learning_rate=0.1)).keys()
    assert unused >= {"entropy", "activation"} and not unused & {"hidden", "lam", "learning_rate", "horizon"}
    with pytest.raises(rl.UsageError, match=r"activation has no effect in mine, since .* does not read s\.activation"):
        mine(POLE, activation="gelu")


def test_a_loss_that_keeps_another_discount_is_refused_even_under_a_preset():
    def loss(n):
        return rl.QLearning(n.critic, n.target, reduce=lambda q: q[0])

    @rl.recipe(extends=DQN, defaults={"gamma": 0.5})
    def mine(env, **settings):
        return DQN(env, critic_loss=loss, **settings)

    for build in (lambda: DQN(POLE, gamma=0.5, critic_loss=loss), lambda: mine(POLE)):
        with pytest.raises(rl.UsageError, match=r"QLearning has gamma=0.99, but .* Give it gamma=n.settings.gamma"):
            build()
    with pytest.raises(rl.UsageError, match=r"QLearning has gamma=0\.9,"):
        DQN(POLE, n_step=3, critic_loss=lambda n: loss(n).replace(gamma=0.9))
    assert mine(POLE, gamma=0.99).settings["gamma"] == 0.99


def test_a_loss_that_forgets_the_learned_temperature_is_refused():
    with pytest.raises(rl.UsageError, match=r"SoftPG has alpha=0.2, but the agent learns its alpha"):
        SAC(BOX, policy_loss=lambda n: rl.SoftPG(n.policy, n.critic))
    for alpha in (lambda n: n.alpha, lambda n: 0):
        assert "alpha" not in idle(
            SAC(BOX, policy_loss=lambda n, alpha=alpha: rl.SoftPG(n.policy, n.critic, alpha=alpha(n)))
        )


def test_a_loss_in_place_of_a_function_that_builds_it_is_refused():
    with pytest.raises(rl.UsageError, match="policy_loss is a function from the recipe's networks to an Objective"):
        PPO(POLE, policy_loss=Blind())
