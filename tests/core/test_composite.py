"""A network that calls others: what it computes, and which of them it trains."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl as rl
from jaxrl.core import Apply, parts
from jaxrl.core.network import FIRST_LAYERS
from tests.objectives.tables import KEY, batch_of, close, floats, run, table

START = table("policy", lambda loc, obs: loc + 0 * obs)
SPREAD = table("spread", lambda scale, obs: scale + 0 * obs)
BOWL = table("critic", lambda peak, obs, action: -jnp.sum((action - peak) ** 2, -1))
PARAMS = {"policy": floats(0.2), "spread": floats(0.5), "critic": floats(1.0)}
OBS = np.zeros((3, 1), np.float32)


def climb(apply, start, spread, critic, obs):
    """One step of 1/4 up the bowl, which goes half of the way to its peak."""
    loc = apply(start, obs)
    loc += jax.grad(lambda a: apply.frozen(critic, obs, a).sum())(loc) / 4
    return rl.diagonal_normal(loc, apply(spread, obs))


CLIMB = rl.Composite(climb, START, SPREAD, BOWL)
PLAIN = table("policy", lambda own, obs: rl.diagonal_normal((own[0] + 1) / 2 + 0 * obs, own[1]))


def test_soft_pg_trains_the_parts_that_it_calls_as_it_would_one_network():
    loss, _, grads = run(rl.SoftPG(CLIMB, BOWL), batch_of(3), **PARAMS)
    wanted, _, plain = run(rl.SoftPG(PLAIN, BOWL), batch_of(3), policy=[0.2, 0.5], critic=floats(1))
    close(loss, wanted)
    close(floats([grads["policy"], grads["spread"]]), plain["policy"])
    assert plain["policy"].all() and grads["critic"] == 0
    assert rl.SoftPG(CLIMB, BOWL).trains(PARAMS, batch_of(3)) == ("policy", "spread")


@pytest.mark.parametrize(
    ("build", "trained"),
    [
        (lambda policy: rl.SoftTD(policy, BOWL, BOWL.renamed("target")), "critic"),
        (lambda policy: rl.Temperature(policy, rl.Scalar("alpha", 0.3)), "alpha"),
    ],
)
def test_a_loss_that_freezes_it_trains_none_of_its_parts(build, trained):
    params = PARAMS | {"target": floats(2)} | rl.Scalar("alpha", 0.3).init()
    loss, _, grads = run(build(CLIMB), batch_of(3), **params)
    wanted, _, plain = run(build(PLAIN), batch_of(3), **params | {"policy": [0.2, 0.5]})
    close(loss, wanted)
    jax.tree.map(close, grads[trained], plain[trained])
    assert [name for name, x in grads.items() if np.any(jax.tree.leaves(x))] == [trained]
    assert build(CLIMB).trains(params, batch_of(3)) == (trained,)


def test_an_actor_and_a_plain_call_run_it():
    action, _, _ = rl.actors.Sample(CLIMB).act(Apply(PARAMS, None, KEY), 0.0, OBS, (), KEY, greedy=True)
    close(action, OBS + 0.6)
    grads = jax.grad(lambda params: CLIMB(params, OBS).mode()[0, 0])(PARAMS)
    assert grads == {"policy": 0.5, "spread": 0, "critic": 0}


def test_freezing_holds_in_calls_made_later_in_a_scan_and_in_another_composite():
    def later(apply, inner, obs):
        return lambda: apply.scan(lambda apply, x, _: (x * apply(inner, obs) + apply.weights(START), ()), obs, OBS)[0]

    outer = rl.Composite(later, rl.Composite(lambda apply, start, obs: apply(start, obs), START))

    def total(params, frozen):
        apply = Apply(params, None, KEY)
        return (apply.frozen if frozen else apply)(outer, OBS + 1)()[0, 0], len(apply.trained)

    for frozen, slope in ((True, 0.0), (False, 6 * 0.2**2 + 2 * 0.2 + 1)):  # Of 2 w^3 + w^2 + w.
        grads, trained = jax.grad(total, has_aux=True)(PARAMS, frozen)
        close(grads["policy"], slope)
        assert trained == (not frozen)


def test_each_part_has_its_first_layer_once():
    first, second = table("first", lambda _, obs: obs), table("second", lambda _, obs: obs)
    both = rl.Composite(lambda apply, a, b, obs: apply(a, obs) + 10 * apply(b, obs), first, second)
    state = {FIRST_LAYERS: {"first": lambda state, obs: obs + 1}}
    close(both({"first": (), "second": ()}, OBS + 1, state=state), OBS + 12)


def test_it_stands_in_for_its_first_part_and_shows_the_others():
    target = CLIMB.renamed("old")
    close(target(PARAMS | {"old": floats(3)}, OBS).mode(), OBS + 2)
    assert CLIMB.name == "policy" and target != CLIMB and BOWL in list(parts(rl.Entropy(CLIMB)))
    assert repr(target) == "Composite(climb, Network('old'), Network('spread'), Network('critic'))"


def test_it_needs_networks_outside_a_recipe():
    with pytest.raises(rl.UsageError, match="a Network first"):
        rl.Composite(climb)
    with pytest.raises(rl.UsageError, match="by its role, 'critic'"):
        rl.Composite(climb, START, SPREAD, "critic")(PARAMS, OBS)
