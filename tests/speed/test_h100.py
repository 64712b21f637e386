"""The benchmark that compiles for an H100 counts what a call launches. These tests need no GPU compiler."""

import jax
import jax.numpy as jnp
import pytest

import jaxrl as rl
from benchmarks.h100.counting import launches
from benchmarks.h100.studies import EVERY

PARTS = """HloModule example

%fused (x: f32[2]) -> f32[2] {
  %x = f32[2]{0} parameter(0)
  %y = f32[2]{0} tanh(%x)
  ROOT %z = f32[2]{0} negate(%y)
}

%one (x: f32[2]) -> pred[] {
  %x = f32[2]{0} parameter(0)
  ROOT %y = pred[] fusion(%x), kind=kLoop, calls=%fused
}

%two.1 (x: (s32[], f32[2])) -> (s32[], f32[2]) {
  %x = (s32[], /*index=1*/f32[2]{0}) parameter(0)
  %y = f32[2]{0} get-tuple-element(%x), index=1, metadata={op_name="jit(f)/while/body"}
  %z = f32[2]{0} fusion(%y), kind=kLoop, calls=%fused
  ROOT %w = f32[2]{0} copy(%z)
}

%waits (x: f32[2]) -> f32[2] {
  ROOT %y = f32[2]{0} while(%x), condition=%one, body=%two.1
}
"""
TEN_TURNS = 'backend_config={"known_trip_count":{"n":"10"}}'


@pytest.mark.parametrize(
    ("operation", "kernels", "waiting_loops"),
    [
        ("bitcast(%x)", 0, 0),
        ("fusion(%x), kind=kLoop, calls=%fused", 1, 0),
        ('custom-call(%x), custom_call_target="__cublas$gemm"', 1, 0),
        ("fusion-start(%x), kind=kCustom, calls=%fused\n  %z = f32[2]{0} fusion-done(%y)", 1, 0),
        ("call(%x), to_apply=%two.1", 2, 0),
        (f"while(%x), condition=%one, body=%two.1, {TEN_TURNS}", 20, 0),
        ("while(%x), condition=%one, body=%two.1", 3, 1),
        (f"while(%x), condition=%one, body=%waits, {TEN_TURNS}", 30, 10),
        ("conditional(%x, %x, %x), branch_computations={%one, %two.1}", 2, 0),
        ("conditional(%x, %x, %x), true_computation=%one, false_computation=%two.1", 2, 0),
    ],
)
def test_what_each_operation_counts_for(operation, kernels, waiting_loops):
    entry = (
        f"\nENTRY %main (x: f32[2]) -> f32[2] {{\n  %x = f32[2]{{0}} parameter(0)\n  %y = f32[2]{{0}} {operation}\n}}\n"
    )
    assert launches(PARTS + entry) == {"kernels": kernels, "waiting_loops": waiting_loops}


def test_it_reads_the_text_that_this_jax_writes():
    def counted(loop):
        return launches(jax.jit(loop).lower(jnp.ones(999), 5).compile().as_text())

    def step(_, x):
        return jnp.sort(jnp.sin(x))

    ten, twenty = (counted(lambda x, _, n=n: jax.lax.fori_loop(0, n, step, x)) for n in (10, 20))
    assert twenty["kernels"] - ten["kernels"] in range(20, 60, 10)
    assert (ten["waiting_loops"], counted(lambda x, n: jax.lax.fori_loop(0, n, step, x))["waiting_loops"]) == (0, 1)


def test_every_recipe_is_compiled_with_its_accelerator_sizes():
    plain = {case.agent: case.keywords for case in reversed(EVERY)}
    assert plain == {name: recipe.preset("accelerator") for name, recipe in rl.agents.RECIPES.items()}
