"""Optax's optimizers under `Minimize`, against loops written as their documentation shows."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from optax import contrib

import jaxrl as rl
from jaxrl.core.struct import Struct
from tests.learners.support import KEY, close, counter
from tests.objectives.tables import floats, table

RNG = np.random.default_rng(0)
PAIR = {"w": floats(RNG.normal(size=(2, 3, 4))), "b": floats(RNG.normal(size=(2, 4)))}
ONE = jax.tree.map(lambda x: x[0], PAIR)
STACK_MASK = {"net": {"w": True, "b": False}}
STEPS = 3


def bowl(params):
    return sum(jnp.sum(jnp.cosh(x - 1)) for x in jax.tree.leaves(params))


class Bowl(rl.Objective):
    network: rl.Network

    def evaluate(self, apply, batch, key):
        return bowl(apply.weights(self.network)), rl.Aux()


class Elementwise(optax.GradientTransformationExtraArgs):
    elementwise = True


def minimized(optimizer, params, members=None):
    learner = rl.Epochs(rl.Minimize(Bowl(table("net", members=members)), optimizer), epochs=STEPS, minibatches=1)
    return jax.jit(lambda x: learner.update(learner.init(x, counter(1)), counter(1), KEY)[0])(
        rl.TrainState({"net": params})
    )


def by_hand(optimizer, params, *needs, at=lambda params: params):
    def step(carry, _):
        params, state = carry
        value, grad = jax.value_and_grad(bowl)(at(params))
        known = {
            "value": value,
            "grad": grad,
            "value_fn": bowl,
            "obj_fn": bowl,
            "grad_fn": lambda x, _: jax.grad(bowl)(x),
        }
        updates, state = optimizer.update(grad, state, params, **{name: known[name] for name in needs})
        return (optax.apply_updates(params, updates), state), None

    return jax.jit(lambda x: jax.lax.scan(step, (x, optimizer.init(x)), length=STEPS)[0])(params)


NEEDY = {
    "lbfgs": (optax.lbfgs(memory_size=2), "value", "grad", "value_fn"),
    "backtracking": (
        optax.chain(optax.sgd(1.0), optax.scale_by_backtracking_linesearch(5)),
        "value",
        "grad",
        "value_fn",
    ),
    "polyak_sgd": (optax.polyak_sgd(), "value"),
    "plateau": (optax.chain(optax.sgd(0.1), contrib.reduce_on_plateau(patience=1, rtol=0.9)), "value"),
    "momo": (contrib.momo(0.1), "value"),
    "sophia": (contrib.sophia(0.1), "obj_fn"),
    "sam": (optax.chain(contrib.sam(optax.sgd(0.1), optax.sgd(0.05), opaque_mode=True)), "grad_fn"),
}


@pytest.mark.parametrize("name", NEEDY)
def test_an_optimizer_gets_what_it_needs(name):
    optimizer, *needs = NEEDY[name]
    jax.tree.map(close, minimized(optimizer, ONE).params["net"], by_hand(optimizer, ONE, *needs)[0])


def test_the_train_state_holds_lookaheads_slow_params():
    optimizer = optax.lookahead(optax.adam(0.1), sync_period=2, slow_step_size=0.5)
    pair, _ = by_hand(optimizer, optax.LookaheadParams.init_synced(ONE), at=lambda pair: pair.fast)
    jax.tree.map(close, minimized(optimizer, ONE).params["net"], pair.slow)


@pytest.mark.parametrize("masked", [False, True])
def test_the_train_state_holds_a_schedule_free_optimizers_average(masked):
    optimizer = contrib.schedule_free_sgd(0.1)
    params, state = by_hand(optimizer, ONE)
    expected = contrib.schedule_free_eval_params(state, params)
    if masked:
        labels = {"net": {"w": "free", "b": "held"}}
        optimizer, expected["b"] = optax.partition({"free": optimizer, "held": optax.set_to_zero()}, labels), ONE["b"]
    jax.tree.map(close, minimized(optimizer, ONE).params["net"], expected)


@pytest.mark.parametrize(
    "optimizer",
    [
        contrib.muon(0.1),
        optax.lamb(0.1),
        optax.adafactor(0.1, min_dim_size_to_factor=2),
        optax.adamw(0.1, weight_decay=1, mask=lambda params: jax.tree.map(lambda x: x.ndim > 1, params)),
    ],
    ids=["muon", "lamb", "adafactor", "decay by rank"],
)
def test_each_member_of_an_ensemble_steps_as_if_alone(optimizer):
    alone = jax.vmap(lambda member: by_hand(optimizer, member)[0])(PAIR)
    jax.tree.map(lambda x, y: close(x, y, atol=1e-4), minimized(optimizer, PAIR, members=2).params["net"], alone)


@pytest.mark.parametrize(
    "optimizer",
    [
        optax.chain(optax.clip_by_global_norm(1), optax.adam(0.1)),
        optax.masked(optax.adam(0.1), lambda x: jax.tree.map_with_path(lambda at, _: at[-1].key == "w", x)),
        optax.partition({"all": optax.adam(0.1)}, {"net": "all"}),
        Elementwise(*optax.masked(optax.adam(0.1), STACK_MASK)),
    ],
    ids=["global norm", "a mask by name", "labels for networks", "declared elementwise"],
)
def test_otherwise_an_ensemble_keeps_the_optimizers_own_steps_and_state(optimizer):
    after = minimized(optimizer, PAIR, members=2)
    jax.tree.map(close, (after.params, after.slots["bowl"]["optimizer"]), by_hand(optimizer, {"net": PAIR}))


def test_a_struct_is_offered_the_step():
    class Timed(Struct):
        def init(self, params):
            return ()

        def update(self, grads, state, params, *, step, **_):
            return jax.tree.map(lambda x: jnp.full_like(x, step + 1), grads), state

    close(minimized(Timed(), ONE).params["net"]["b"], ONE["b"] + STEPS)


def test_what_cannot_be_served_is_refused():
    with pytest.raises(rl.UsageError, match="tuple of its members"):
        minimized(optax.masked(optax.adam(0.1), STACK_MASK), PAIR, members=2)
    strict = optax.GradientTransformationExtraArgs(lambda _: (), lambda grads, state, params, *, step: (grads, state))
    with pytest.raises(rl.UsageError, match=r"\*\*extra_args"):
        minimized(strict, ONE)
    with pytest.raises(rl.UsageError, match="a gradient for each sample"):
        minimized(contrib.dpsgd(0.1, 1.0, 1.0, 0), ONE)
    with pytest.raises(rl.UsageError, match=r"cannot use optax\.lookahead"):
        rl.ParameterServer(optax.lookahead(optax.sgd(0.1), 2, 0.5)).init(optax.LookaheadParams.init_synced(ONE))
    server = rl.ParameterServer(optax.polyak_sgd())
    with pytest.raises(rl.UsageError, match=r"'value'.*has only gradients"):
        jax.eval_shape(lambda: server.submit(server.init(ONE), ONE, 0))
    with pytest.raises(rl.UsageError, match="not its average"):
        jax.eval_shape(rl.ParameterServer(contrib.schedule_free_sgd(0.1)).init, ONE)
    with pytest.raises(rl.UsageError, match="opaque_mode=True"):
        jax.eval_shape(lambda: minimized(contrib.sam(optax.sgd(0.1), optax.sgd(0.05)), ONE))
