"""The statistics and the scheduling of the benchmarks, on given times."""

from mindspore_losses._benchmarking.timing import Timing, summarize_times, time_interleaved


def test_percentiles_use_the_nearest_rank():
    assert summarize_times(range(100, 0, -1)) == Timing(50.5, 95, 50 / 50.5, 100)
    assert summarize_times([1, 9, 2]).p95 == 9


def test_slow_implementation_leaves_after_two_samples():
    timings = time_interleaved({"fast": lambda: [0.001, 0.003], "slow": lambda: [30.0]}, seconds=0, min_rounds=5)
    assert (timings["fast"].call_count, timings["slow"].call_count) == (10, 2)
    assert (timings["fast"].median, timings["slow"].median) == (0.002, 30)
