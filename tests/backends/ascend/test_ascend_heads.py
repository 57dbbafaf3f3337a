"""The graphs of a language-model head on the simulated Ascend."""

import pytest
from ascend_head_memory import measure_heads


@pytest.mark.slow
@pytest.mark.cpu_only
def test_chunks_save_memory_and_long_inputs_compile_as_a_loop(simulation):
    records, product_count = measure_heads(simulation, 1)
    for record in records:
        chunked_bytes, unchunked_bytes = record["peaks"]
        assert 0 < chunked_bytes < unchunked_bytes / (8 if record["is_trainable"] else 20)
    # Three for the first chunk, and three in the loop's body.
    assert product_count == 6
