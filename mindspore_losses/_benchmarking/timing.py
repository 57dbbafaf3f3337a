"""Times several implementations in interleaved batches, so that machine noise affects them equally.

This module imports only the standard library, because the PyTorch and JAX processes load it too.
"""

from collections.abc import Callable, Mapping, Sequence
from math import ceil
from random import Random
from statistics import median
from time import perf_counter
from typing import NamedTuple

_BATCH_SECONDS = 0.03
_MIN_CALLS_PER_BATCH = 6
_MAX_BATCH_SECONDS = 0.1
_MIN_ROUNDS = 5
# An implementation that has been timed for this long is left out of later rounds, once it has two samples.
_MAX_SECONDS_PER_IMPLEMENTATION = 2.0

BatchTimer = Callable[[], list[float]]


class Timing(NamedTuple):
    """Statistics over single calls, in seconds."""

    median: float
    p95: float
    relative_iqr: float
    call_count: int


def summarize_times(times: Sequence[float]) -> Timing:
    """Percentiles use the nearest rank, so `p95` is the maximum for fewer than 20 calls."""
    ordered, middle = sorted(times), median(times)
    lower, upper, p95 = (ordered[ceil(percent * len(ordered) / 100) - 1] for percent in (25, 75, 95))
    return Timing(middle, p95, (upper - lower) / middle, len(ordered))


def time_batch(call: Callable[[], object]) -> list[float]:
    """Time consecutive calls. Of several, the first is dropped: it refills the caches after another implementation."""
    times: list[float] = []
    elapsed = 0.0
    while elapsed < (_MAX_BATCH_SECONDS if len(times) < _MIN_CALLS_PER_BATCH else _BATCH_SECONDS):
        start = perf_counter()
        call()
        times.append(perf_counter() - start)
        elapsed += times[-1]
    return times[1:] or times


def time_interleaved(
    timers: Mapping[str, BatchTimer], seconds: float, min_rounds: int = _MIN_ROUNDS
) -> dict[str, Timing]:
    """Run one batch of each timer per round, for about `seconds`. Each implementation must have been called once."""
    samples: dict[str, list[float]] = {name: [] for name in timers}
    max_seconds = max(seconds, _MAX_SECONDS_PER_IMPLEMENTATION)
    deadline, round_count = perf_counter() + seconds, 0
    while round_count < min_rounds or perf_counter() < deadline:
        # In a fixed order, each implementation would always inherit the threads and caches of the same predecessor.
        for name in Random(round_count).sample(list(timers), len(timers)):
            if len(samples[name]) < 2 or sum(samples[name]) < max_seconds:
                samples[name] += timers[name]()
        round_count += 1
    return {name: summarize_times(times) for name, times in samples.items()}
