import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxrl.ops import Moments, StreamingMean

add = jax.jit(Moments.add)


@jax.jit
def add_each(statistic, batches):
    return jax.lax.scan(lambda statistic, x: (statistic.add(x), None), statistic, batches)[0]


def test_two_batches():
    moments = add(add(Moments.empty(), np.array([1.0, 2.0])), np.array([3.0, 4.0, 10.0]))
    assert_allclose([moments.count, moments.mean, moments.sum_sq_dev, moments.variance], [5, 4, 50, 12.5], rtol=1e-6)
    x = np.array([4 + 12.5**0.5, -100], np.float32)
    assert_allclose(moments.normalize(x, clip=5.0), [1, -5], rtol=1e-6)
    assert_allclose(moments.normalize(x, center=False), x / 12.5**0.5, rtol=1e-6)
    assert_allclose(moments.normalize(x, scale=False), x - 4, rtol=1e-6)
    assert_allclose(moments.denormalize(moments.normalize(x)), x, rtol=1e-6)


def test_one_value_counts_once_and_scales_nothing():
    moments = add(Moments.empty((2,)), np.array([3.0, 5.0]))
    assert moments.count == 1
    assert_allclose(moments.normalize(np.array([4.0, 8.0])), [1, 3])


def test_masked_values_are_ignored_even_if_all_are():
    x = np.array([1, np.nan, 3], np.float32)
    moments = add(add(Moments.empty(), x, np.zeros(3, bool)), x, ~np.isnan(x))
    assert_allclose([moments.count, moments.mean, moments.variance], [2, 2, 2])


@pytest.mark.parametrize("batches", [(200_000,), (100, 2000), (1, 200_000)])
def test_offsets_of_1e4_deviations_at_any_scale(batches):
    scale = np.array([1e-3, 1, 1e6])
    z = np.random.default_rng(0).normal(size=(200_000, 3)) + np.linspace(0, 1, 200_000)[:, None]
    x = (scale * (1e4 + z)).astype(np.float32)
    moments = add_each(Moments.empty((3,)), x.reshape(*batches, 3))
    assert_allclose(moments.normalize(x[:50]), (z[:50] - z.mean(0)) / z.std(0), atol=0.02)


def test_a_constant_feature_normalizes_to_zero_however_large():
    x = np.full((3, 1000, 2), [0.1, 1.2345e10], np.float32)
    assert_allclose(add_each(Moments.empty((2,)), x).normalize(x[0, 0]), 0, atol=1e-3)


def test_statistics_keep_advancing_past_a_count_of_2_to_the_24():
    n, ones = 2.0**24, np.ones(4096, np.float32)
    moments = dataclasses.replace(Moments.empty(), count=jnp.float32(n), mean=jnp.float32(1))
    moments = add_each(moments, 2 * ones)
    assert moments.count == n + 4096
    assert_allclose([moments.mean - 1, moments.sum_sq_dev], [4096 / n, 4096], rtol=1e-3)
    streaming = add_each(StreamingMean(jnp.full(2, n), jnp.zeros(2)), ones)
    assert (streaming.total, streaming.count) == (n + 4096, n + 4096)


def test_the_streaming_mean_takes_values_and_batches_and_clears():
    mean = StreamingMean.empty((2,)).add(np.array([1, 10])).add(np.array([[2, 20], [6, 60]]))
    assert_allclose(mean.mean, [3, 30])
    assert np.isnan(mean.clear().mean).all()
    assert_allclose(mean.add(np.array([np.inf, 30])).add(np.array([1, 30])).mean, [np.inf, 30])
