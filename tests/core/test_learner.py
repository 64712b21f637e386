import jax
import pytest

from jaxrl import TrainState, UsageError


def test_the_clock_passes_2_to_the_31_and_holds_at_its_end():
    advance = jax.jit(lambda train_state: train_state.advanced(20))
    assert int(advance(TrainState({}).advanced(2**31 - 10)).step) == 2**31 + 10
    assert int(advance(advance(TrainState({}).advanced(2**32 - 10))).step) == 2**32 - 1


def test_slots_change_by_copy_and_a_new_one_needs_a_free_name():
    first = TrainState({}).with_new_slot("a", 1)
    assert (first.with_slot("a", 2).slots, first.slots) == ({"a": 2}, {"a": 1})
    with pytest.raises(UsageError, match="under 'a'"):
        first.with_new_slot("a", 3)
