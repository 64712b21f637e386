"""What sets each compiled suite apart. `test_conformance.py` has what they share."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.core import jaxprs_in_params

import jaxrl as rl
from jaxrl.envs.compiled import batched
from jaxrl.envs.make import remake

pytestmark = pytest.mark.suite
KEY = jax.random.key(0)
RAW = jax.random.key_data(KEY)


@pytest.mark.parametrize(
    ("module", "name", "kwargs", "message"),
    [
        ("mujoco_playground", "playground/cartpolebalance", {}, "Did you mean 'playground/CartpoleBalance'"),
        ("mujoco_playground", "playground/CheetahRun", {"ctrl_t": 1}, "Did you mean 'ctrl_dt'"),
        ("mujoco_playground", "playground/CheetahRun", {"randomize": True}, "has no randomizer of its own"),
        ("mujoco_playground", "playground/CartpoleBalance", {"vision": True}, "vision tasks are not supported"),
        ("brax", "brax/Ant", {}, "Did you mean 'brax/ant'"),
        ("brax", "brax/reacher", {"size": 1}, "unexpected keyword argument 'size'"),
        ("brax", "brax/fast", {"randomize": True}, "randomize must be a function"),
        ("craftax", "craftax/Classic-Symbolic", {}, "Did you mean 'craftax/Craftax-Classic-Symbolic-v1'"),
        ("craftax", "craftax/Craftax-Classic-Symbolic-v1", {"day": 1}, "Did you mean 'day_length'"),
        ("jumanji", "jumanji/Snake", {}, "Did you mean 'jumanji/Snake-v1'"),
        ("jumanji", "jumanji/LevelBasedForaging-v0", {}, "each of its 2 agents.*MultiToSingleWrapper"),
        ("pgx", "pgx/tic_tac_toe", {}, "2 players who take turns"),
        ("navix", "navix/Empty-5x5-v0", {}, "Did you mean 'navix/Navix-Empty-5x5-v0'"),
        ("navix", "navix/Navix-Empty-5x5-v0", {"observation_fn": "symbols"}, "Did you mean 'symbolic'"),
    ],
)
def test_bad_input_is_explained(module, name, kwargs, message):
    pytest.importorskip(module)
    with pytest.raises(rl.UsageError, match=message):
        rl.make(name, **kwargs)


def stronger_motors(model, keys):
    gears = jax.vmap(lambda key: model.actuator.gear * jax.random.uniform(key, minval=0.5, maxval=2))(keys)
    in_axes = jax.tree.map(lambda x: None, model).tree_replace({"actuator.gear": 0})
    return model.tree_replace({"actuator.gear": gears}), in_axes


def test_each_copy_is_simulated_with_its_own_model_in_every_episode():
    pytest.importorskip("brax")
    env = rl.make("brax/inverted_pendulum", backend="spring", randomize=stronger_motors, max_episode_steps=1)
    keys, push = jax.random.split(KEY, 4), np.ones((4, 1), np.float32)
    step = jax.jit(lambda copies, keys: batched.step(env, copies, push, (keys, keys)))
    first = jax.jit(batched.start, static_argnums=0)(env, keys)
    second, one = step(first, jax.random.split(jax.random.key(1), 4))
    _, two = step(second, keys)
    gear = np.ravel(first.state[1][".actuator.gear"])
    assert np.ptp(gear) > 0.3 * gear.min() and not np.array_equal(one.obs, two.obs)
    for transition in (one, two):  # The cart gains speed in proportion to its motor's strength.
        gain = (transition.next_obs - transition.obs)[:, 2] / gear
        np.testing.assert_allclose(gain, np.mean(gain), rtol=0.03)


def test_a_users_brax_wrapper_is_kept_and_the_suites_own_are_left_out():
    envs = pytest.importorskip("brax.envs")

    class Bonus(envs.Wrapper):
        def step(self, state, action):
            state = self.env.step(state, action)
            return state.replace(reward=state.reward + 5)

    plain, action = rl.make("brax/fast"), np.ones(1, np.float32)
    env = rl.make(Bonus(envs.create("fast", episode_length=9, batch_size=4)))
    ours, theirs = (x.step(x.reset(KEY)[0], action, KEY)[2] for x in (env, plain))
    assert (ours - theirs, env.time_limit, plain.time_limit) == (pytest.approx(5), 9, 1000)
    with pytest.raises(rl.UsageError, match="Give action_repeat=2 to make"):
        rl.make(envs.create("fast", action_repeat=2))


def precisions(jaxpr):
    own = {x.params["precision"] for x in jaxpr.eqns if x.primitive.name == "dot_general"}
    return own.union(*(precisions(inner) for x in jaxpr.eqns for inner in jaxprs_in_params(x.params)))


@pytest.mark.parametrize(
    ("module", "name", "chosen", "expected"),
    [
        ("mujoco_playground", "playground/CartpoleBalance", None, {"HIGHEST"}),
        ("brax", "brax/inverted_pendulum", None, {"HIGHEST"}),
        ("brax", "brax/inverted_pendulum", "high", {"HIGH", "HIGHEST"}),  # JAX's solvers keep their own.
    ],
)
def test_physics_has_full_precision_unless_the_user_chose_another(module, name, chosen, expected):
    pytest.importorskip(module)
    with jax.default_matmul_precision(chosen):
        env = rl.make(name)
        traced = jax.make_jaxpr(lambda key: env.step(env.reset(key)[0], jnp.zeros(1), key))(KEY)
    assert {pair and pair[0].name for pair in precisions(traced.jaxpr)} == expected


@pytest.mark.parametrize("ends", [True, False])
def test_a_simulation_that_blows_up_is_hidden_and_counted_only_if_the_task_ends_the_episode(ends):
    envs = pytest.importorskip("brax.envs")

    class Unstable(envs.Wrapper):
        def step(self, state, action):
            return state.replace(obs=state.obs * jnp.nan, reward=jnp.float32(jnp.nan), done=jnp.float32(ends))

    env = rl.make(Unstable(envs.get_environment("fast")))
    state, first = env.reset(KEY)
    _, obs, reward, terminated, _, info = env.step(state, np.ones(1, np.float32), KEY)
    np.testing.assert_array_equal([*obs, reward], [*first, 0] if ends else np.nan)
    assert terminated == info["diverged"] == ends


def test_a_trapped_snake_may_still_move():
    jumanji = pytest.importorskip("jumanji")
    theirs = jumanji.make("Snake-v1", num_rows=1, num_cols=1)
    assert not jax.jit(theirs.reset)(RAW)[1].observation.action_mask.any()
    assert jax.jit(rl.make(theirs).reset)(KEY)[1]["action_mask"].all()


def test_jumanji_takes_a_longer_limit_by_id_only_and_a_team_on_its_summed_reward():
    jumanji = pytest.importorskip("jumanji")
    from jumanji.wrappers import MultiToSingleWrapper

    assert rl.make("jumanji/Maze-v0", max_episode_steps=500).time_limit == 500
    with pytest.raises(rl.UsageError, match="built for 100 steps"):
        rl.make(jumanji.make("Maze-v0"), max_episode_steps=500)
    env = rl.make(MultiToSingleWrapper(jumanji.make("LevelBasedForaging-v0")), action_mask=True)
    assert (env.spaces.choices, env.time_limit) == ((6, 6), 100)


def test_keywords_reach_each_suite_and_are_recorded():
    pytest.importorskip("pgx"), pytest.importorskip("navix"), pytest.importorskip("craftax")
    assert remake(rl.make("pgx/minatar-breakout", use_minimal_action_set=False).source).spaces.choices == (6,)
    seen = remake(rl.make("navix/Navix-Empty-5x5-v0", observation_fn="categorical").source)
    assert seen.spaces.obs.shape == (5, 5)
    from craftax.craftax_env import make_craftax_env_from_name

    env = rl.make(make_craftax_env_from_name("Craftax-Classic-Symbolic-v1", True), day_length=7, max_episode_steps=9)
    assert (env.params.day_length, env.params.max_timesteps, env.time_limit) == (7, 9, 9)


@pytest.mark.parametrize(("view", "bound"), [("symbolic", 10), ("symbolic_first_person", 10), ("rgb", 255)])
def test_navix_declares_the_true_bound_of_its_symbols(view, bound):
    pytest.importorskip("navix")
    assert rl.make("navix/Navix-Empty-5x5-v0", observation_fn=view).spaces.obs.high.max() == bound
