import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

from wfb_jax.training.batches import map_in_batches


@given(size=st.integers(0, 20), batch_size=st.integers(1, 8))
@example(size=0, batch_size=4)
def test_batches_of_one_size_give_what_one_call_would(size, batch_size):
    examples = {"a": np.arange(size), "b": np.arange(2.0 * size).reshape(size, 2)}
    batch_sizes = set()

    def combine_columns(batch):
        batch_sizes.add(len(batch["a"]))
        return batch["a"][:, None] + batch["b"], -batch["a"]

    total, negative = map_in_batches(combine_columns, examples, batch_size=batch_size)
    assert batch_sizes == {batch_size} and total.shape == (size, 2)
    np.testing.assert_array_equal(total, examples["a"][:, None] + examples["b"])
    np.testing.assert_array_equal(negative, -examples["a"])
