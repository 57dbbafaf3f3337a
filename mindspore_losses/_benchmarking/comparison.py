"""Checks one workload against its reference, and then times it beside its baseline."""

from dataclasses import dataclass
from functools import partial

from .._testing import SampleInput, accuracy
from .._testing.devices import describe_dispatch, use_mode
from ..patching import unpatch
from .memory import measure_peak_bytes
from .timing import Timing, time_batch, time_interleaved
from .workload import Step, Workload


class ComparisonError(Exception):
    """The result differs from the reference, or the baseline cannot run."""


@dataclass
class Comparison:
    workload: Workload
    backend: str
    # Why each preferred back end declined.
    declined: dict[str, str]
    relative_error: float
    candidate: Timing
    baseline: Timing
    baseline_label: str
    speedup: float
    # The bytes of the inputs and the results, divided by the candidate's median time.
    gigabytes_per_second: float
    peak_bytes: int | None = None
    baseline_peak_bytes: int | None = None


def verify_step(sample: SampleInput, step: Step) -> float:
    """Return the largest element-wise error of the results, or raise ComparisonError if it exceeds the tolerance."""
    errors = accuracy.compare_results(sample, sample.compute_reference(), step())
    if failure := accuracy.describe_failure(errors):
        raise ComparisonError(f"{sample.case.loss} differs from the float64 reference: {failure}.")
    return max(error.relative_error for error in errors.values())


def compare_with_baseline(workload: Workload, seconds: float, measures_memory: bool = False) -> Comparison:
    sample = SampleInput(workload.case)
    inputs = sample.create_tensors()
    with unpatch(), use_mode(workload.mode):
        candidate = Step(workload, sample.create_loss(workload.interface), inputs)
        relative_error = verify_step(sample, candidate)
        backend, declined = describe_dispatch(sample.create_loss(), inputs)
        try:
            baseline_label, baseline_loss = sample.create_baseline()
            baseline = Step(workload, baseline_loss, inputs)
            baseline()
        except (RuntimeError, TypeError, ValueError) as error:
            first_line = str(error).strip().splitlines()[0]
            raise ComparisonError(f"The baseline of {sample.case.loss} rejects this case: {first_line}") from error
        timers = {"candidate": partial(time_batch, candidate), "baseline": partial(time_batch, baseline)}
        candidate_time, baseline_time = time_interleaved(timers, seconds).values()
        byte_count = sum(tensor.nbytes for tensor in (*inputs, *candidate()) if tensor is not None)
    peaks = [measure_peak_bytes(workload, is_baseline) for is_baseline in (False, True) if measures_memory]
    return Comparison(
        workload,
        backend,
        declined,
        relative_error,
        candidate_time,
        baseline_time,
        baseline_label,
        baseline_time.median / candidate_time.median,
        byte_count / candidate_time.median / 1e9,
        *peaks,
    )
