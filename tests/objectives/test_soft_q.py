import functools

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.stats import wasserstein_distance

import jaxrl as rl
import jaxrl.ops as ops
from jaxrl.core.apply import Apply, named_key
from jaxrl.core.network import Network
from jaxrl.objectives.critics import particle_values
from tests.objectives.tables import CRITIC, KEY, batch_of, close, floats, optimized, run, table

GRID = np.linspace(-1, 1, 2001)
# Q is slope * a plus, if `peaked`, the log of two Gaussian bumps. As arrays, all four share one compilation.
ENERGIES = {
    "flat": floats([0, 0, 0, 0, 1]),
    "linear": floats([2, 0, 0, 0, 1]),
    "gaussian": floats([0, 1, 0.5, 0.5, 0.3]),
    "bimodal": floats([0, 1, -0.6, 0.6, 0.2]),
}


def energy(own, action, xp=jnp):
    slope, peaked, left, right, std = own
    return slope * action + peaked * xp.logaddexp(*(-0.5 * ((action - mode) / std) ** 2 for mode in (left, right)))


def distance(samples, name):
    return wasserstein_distance(samples, GRID, v_weights=np.exp(energy(ENERGIES[name], GRID, np)))


ENERGY = table("critic", lambda own, obs, action: energy(own, action[:, 0]))
PARTICLES = [[0], [0.8], [-0.5], [1]]  # The updated ones come first.
NOISE = jax.random.normal(named_key(KEY, "svgd"), (4,))
SAMPLER = table("sampler", lambda own, obs, noise: own[jnp.argmin(jnp.abs(noise - NOISE), 1)])  # A particle per draw.


@pytest.mark.parametrize(
    ("space", "direction", "jacobian"),
    [("pre_squash", [1.12279159, -0.75729], 1), ("published", [1.043773, -1.0102254], 1 - np.tanh([0, 0.8]) ** 2)],
)
def test_svgd_moves_only_the_updated_particles_along_the_stein_direction(space, direction, jacobian):
    loss = rl.SVGD(SAMPLER, ENERGY, particles=4, space=space)
    _, aux, grads = run(loss, batch_of(1), sampler=PARTICLES, critic=ENERGIES["linear"])
    close(grads["sampler"][:, 0], [*(-np.array(direction) * jacobian / 2), 0, 0])
    close(aux.metrics["svgd/direction_norm"], np.mean(np.abs(direction)))


def test_svgd_takes_any_kernel_and_scales_q_by_ramp_over_alpha():
    loss = rl.SVGD(SAMPLER, ENERGY, particles=4, kernel=lambda x, y: 1 + 0 * x @ y, alpha=0.25, ramp=0.5)
    grads = run(loss, batch_of(1), sampler=PARTICLES, critic=ENERGIES["linear"] / floats([2, 1, 1, 1, 1]))[2]
    close(grads["sampler"][:2, 0], [-(2.49712978 - 0.68323963) / 4] * 2)


def test_svgd_collects_the_samplers_state():
    def counting(obs, noise):
        hk.set_state("rows", hk.get_state("rows", (), init=jnp.zeros) + len(obs))
        return noise

    loss, state = rl.SVGD(Network("sampler", counting), ENERGY), {"sampler": {"~": {"rows": 0.0}}}
    aux = jax.jit(loss)({"sampler": {}, "critic": ENERGIES["flat"]}, batch_of(3), KEY, state)[1]
    assert aux.state["sampler"]["~"]["rows"] == 3 * 16


def test_particles_pair_with_their_own_observation():
    critic, apply = table("critic", lambda own, obs, action: obs + action), Apply({"critic": {}}, None, KEY)
    close(particle_values(apply, critic, floats([0, 10]), floats([[1, 2], [3, 4]])), [[[1, 2], [13, 14]]])


def test_soft_value_includes_the_proposals_density():
    loss = rl.SoftValueTD(CRITIC, table("target"), alpha=0.5, gamma=1, samples=2, reward_scale=3)
    value, aux, _ = run(loss, batch_of(1, action=[[0.0, 0]], reward=[1.0]), critic=[0], target=[0, 1])
    close(aux.metrics["soft_value_td/target"], 3 + 1.4100376)
    close(aux.metrics["soft_value_td/effective_samples"], (1 + np.e**2) ** 2 / (1 + np.e**4))
    close(value, 0.5 * 4.4100376**2)


@pytest.mark.parametrize(("size", "bias", "effective"), [(1, -0.02, 11.1), (6, -0.24, 3.9), (17, -1.57, 2.3)])
def test_soft_value_bias_is_as_documented(size, bias, effective):
    target = table("target", lambda own, obs, action: -0.5 * jnp.sum(jnp.square(action / 0.4), axis=-1))
    batch, params = batch_of(4096, action=np.zeros((4096, size))), {"critic": np.zeros(4096), "target": {}}
    metrics = jax.jit(rl.SoftValueTD(CRITIC, target, gamma=1))(params, batch, KEY)[1].metrics
    exact = size * np.log(np.trapezoid(np.exp(-0.5 * (GRID / 0.4) ** 2), GRID))
    assert metrics["soft_value_td/target"] - exact == pytest.approx(bias, rel=0.05, abs=0.01)
    assert metrics["soft_value_td/effective_samples"] == pytest.approx(effective, rel=0.05)


@functools.cache
def trained_sampler(space):
    """`energy, ramped -> 20,000 actions`, after 2,000 steps."""
    sampler = Network("sampler", lambda obs, noise: hk.nets.MLP([32, 32, 1])(noise))
    optimizer = optax.adam(optax.cosine_decay_schedule(3e-3, 2000))

    def train(critic, ramped):
        def step(carry, time):
            params, moments = carry
            ramp = jnp.where(ramped, jnp.clip((time - 200) / 800, 0, 1), 1.0)
            loss = rl.SVGD(sampler, ENERGY, particles=32, space=space, ramp=ramp)
            key = jax.random.fold_in(KEY, time)
            grads = jax.grad(lambda own: loss(own | {"critic": critic}, batch_of(16), key)[0])(params)
            updates, moments = optimizer.update(grads, moments)
            return (optax.apply_updates(params, updates), moments), None

        noise = jax.random.normal(jax.random.key(1), (20_000, 1))
        params = sampler.init(jax.random.key(2), None, noise)
        (params, _), _ = jax.lax.scan(step, (params, optimizer.init(params)), jnp.arange(2000))
        return jnp.tanh(sampler(params, None, noise))[:, 0]

    return optimized(train)


def samples(name, space="pre_squash", ramped=False):
    return np.asarray(trained_sampler(space)(ENERGIES[name], ramped))


def test_sampler_is_uniform_under_a_flat_q():
    actions = samples("flat")
    assert 0.53 <= actions.std() <= 0.60
    assert distance(actions, "flat") < 0.05


def test_published_sampler_avoids_the_bounds():
    actions = samples("flat", space="published")
    assert 0.42 <= actions.std() <= 0.47
    assert wasserstein_distance(actions, GRID, v_weights=0.75 * (1 - GRID**2)) < 0.03


def test_sampler_matches_a_gaussian_q():
    actions = samples("gaussian")
    assert actions.mean() == pytest.approx(0.469, abs=0.03)
    assert distance(actions, "gaussian") < 0.04


def test_ramped_sampler_keeps_both_modes():
    actions = samples("bimodal", ramped=True)
    assert 0.15 < np.mean(actions > 0) < 0.85
    assert np.abs(actions).mean() == pytest.approx(0.59, abs=0.05)


@optimized
def free_particles(own):
    score = jax.grad(lambda u: jnp.sum(energy(own, jnp.tanh(u)) + ops.tanh_log_det(u)))

    def step(_, u):
        return u + jnp.clip(0.1 * ops.stein_direction(u, u, score(u)), -0.02, 0.02)

    return jnp.tanh(jax.lax.fori_loop(0, 3000, step, jnp.linspace(-0.5, 0.5, 200)[:, None]))[:, 0]


@pytest.mark.parametrize("name", ENERGIES)
@pytest.mark.slow
def test_free_particles_reach_the_target(name):
    assert distance(np.asarray(free_particles(ENERGIES[name])), name) < 0.03
