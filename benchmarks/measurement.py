"""Measures one `Benchmark`: checks every implementation, and then times them in interleaved batches."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import bandwidth
import floor
import numpy as np
from cases import Benchmark
from mindspore import Parameter, Tensor, nn, ops
from subprocess_runner import Framework, create_framework_timers, create_local_timer

from mindspore_losses._benchmarking.memory import measure_peak_bytes, measure_resident_growth
from mindspore_losses._benchmarking.timing import BatchTimer, time_interleaved
from mindspore_losses._benchmarking.workload import Step, Workload
from mindspore_losses._compat.autograd import reset_autograd_state
from mindspore_losses._integration.dispatch import use_backends
from mindspore_losses._testing import SampleInput
from mindspore_losses._testing.accuracy import TOLERANCES, compute_relative_error
from mindspore_losses._testing.devices import describe_dispatch, use_mode
from mindspore_losses._testing.reference import TermSum

Row = dict[str, Any]

# Above this many logits the float64 reference takes longer than the measurement, so the baseline replaces it.
_MAX_REFERENCE_ELEMENTS = 6_000_000
_BASELINE_TOLERANCE = 2e-2
_CHECKED_ELEMENT_COUNT = 20_000
_SCALING_WARM_UP_COUNT = 5
_GRADIENT_COUNTS = {"none": 0, "logits": 1, "both": 2}


class Implementation(NamedTuple):
    # "package", "baseline", or "no kernel" for the package without its generated kernels.
    source: str
    # "eager", "graph", or "dynamic" for a graph with a dynamic batch size.
    execution: str

    @property
    def name(self) -> str:
        return f"{self.source}, {self.execution}"

    @property
    def mode(self) -> str:
        return "eager" if self.execution == "eager" else "graph"

    @contextmanager
    def activate(self) -> Iterator[None]:
        with use_mode(self.mode), use_backends("native") if self.source == "no kernel" else nullcontext():
            yield


def _list_implementations(benchmark: Benchmark) -> list[Implementation]:
    sources = ["baseline", "package"] + ["no kernel"] * benchmark.includes_fallbacks
    executions = [*benchmark.modes] + ["dynamic"] * benchmark.includes_fallbacks
    return [Implementation(source, execution) for source in sources for execution in executions]


def _declare_dynamic_batch(tensor: Tensor | None, batch_size: int) -> Tensor | None:
    if tensor is None or tensor.shape[:1] != (batch_size,):
        return tensor
    return Tensor(shape=[None, *tensor.shape[1:]], dtype=tensor.dtype)


def _select_elements(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1)[:: array.size // _CHECKED_ELEMENT_COUNT | 1]


def _verify_results(name: str, results: list[np.ndarray], expected: list[TermSum | None], tolerance: float) -> None:
    for actual, terms in zip(results, expected, strict=False):
        if terms is not None and actual.dtype.name in TOLERANCES:
            error = compute_relative_error(actual, terms)
            if error > max(tolerance, TOLERANCES[actual.dtype.name]):
                raise AssertionError(f"{name} has relative error {error:.1e}.")


def _verify_implementations(sample: SampleInput, results: dict[Implementation, list[np.ndarray]]) -> None:
    """Compare evenly spaced elements of the package's results, and the value of each float32 baseline."""
    case, expected, tolerance = sample.case, [], 0.0
    if max(case.element_count, case.shape[0] * (case.class_count or 0)) <= _MAX_REFERENCE_ELEMENTS:
        reference = sample.compute_reference()
        value = TermSum.wrap(reference.value)
        for terms in (value, *reference.vjp(np.ones(value.value.shape))):
            expected.append(None if terms is None else TermSum.wrap(terms).apply(_select_elements))
    else:
        tolerance = _BASELINE_TOLERANCE
        for array in next(arrays for key, arrays in results.items() if key.source == "baseline"):
            expected.append(TermSum(array, np.abs(array) + np.median(np.abs(array))))
    for implementation, arrays in results.items():
        if implementation.source != "baseline":
            _verify_results(implementation.name, arrays, expected, tolerance)
        elif case.dtype == "float32" and arrays[0].size == 1:
            _verify_results(implementation.name, arrays[:1], expected, _BASELINE_TOLERANCE)


def _create_loss_timers(
    frameworks: Sequence[Framework], benchmark: Benchmark, sample: SampleInput, value: float
) -> Iterator[tuple[Framework, str, BatchTimer]]:
    arrays = [array for array in sample.get_arrays() if array is not None]
    for framework in frameworks if benchmark.framework_loss else ():
        arguments = (benchmark.framework_loss, arrays, _GRADIENT_COUNTS[benchmark.gradients], value)
        for name, timer in create_framework_timers(framework, "create_loss_calls", *arguments).items():
            yield framework, name, timer


def _create_floor_timers(benchmark: Benchmark, eager_step: Step) -> dict[str, BatchTimer]:
    timers = {"kernels": floor.create_kernel_timer(eager_step)}
    for mode in benchmark.modes:
        step = floor.create_single_op_step(mode, benchmark.gradients)
        timers[f"one op, {mode}"] = create_local_timer(step, partial(use_mode, mode))
    if benchmark.gradients == "none":
        read_inputs = partial(bandwidth.read_arrays, *(tensor.asnumpy() for tensor in eager_step.inputs))
        read_inputs()
        timers["reading the inputs"] = create_local_timer(read_inputs, nullcontext)
    else:
        timers["traffic"] = floor.create_traffic_timer(eager_step.inputs)
    return timers


class _CombinedLoss(nn.Cell):
    def __init__(self, loss: nn.Cell, combine: Any) -> None:
        super().__init__()
        self.loss, self.combine, self.scale = loss, combine, Parameter(Tensor(1024.0), requires_grad=False)

    def construct(self, *inputs: Tensor | None) -> Tensor:
        return self.combine(self.loss(*inputs), self.scale)


def _create_scaling_timers(benchmark: Benchmark, sample: SampleInput, inputs: Any) -> dict[str, BatchTimer]:
    timers = {}
    for (name, combine), mode in product({"scaled": ops.mul, "shifted": ops.add}.items(), benchmark.modes):
        # Calls of one interface share the eager prediction of the scale.
        interface = "function" if name == "scaled" else "class"
        with use_mode(mode):
            step = Step(Workload(sample.case, mode), _CombinedLoss(sample.create_loss(interface), combine), inputs)
            for _ in range(_SCALING_WARM_UP_COUNT):
                step()
        timers[f"{name}, {mode}"] = create_local_timer(step, partial(use_mode, mode))
    return timers


def describe_benchmark(benchmark: Benchmark) -> Row:
    case = benchmark.case
    loss = benchmark.framework_loss or case.loss
    return {"name": benchmark.name, "loss": loss, "shape": case.shape, "gradients": benchmark.gradients}


def time_implementations(timers: dict[str, BatchTimer], seconds: float) -> dict[str, dict[str, float]]:
    return {name: timing._asdict() for name, timing in time_interleaved(timers, seconds, 5 if seconds else 1).items()}


def measure_times(benchmark: Benchmark, seconds: float, frameworks: Sequence[Framework] = ()) -> Row:
    sample = SampleInput(benchmark.case)
    inputs, (baseline_label, _) = sample.create_tensors(), sample.create_baseline()
    declared_inputs = [_declare_dynamic_batch(tensor, sample.case.shape[0]) for tensor in inputs]
    timers, results, backends, baseline_errors = {}, {}, {}, {}

    def create_step(implementation: Implementation) -> Step:
        is_baseline = implementation.source == "baseline"
        loss = sample.create_baseline()[1] if is_baseline else sample.create_loss(benchmark.interface)
        step = Step(Workload(sample.case, implementation.mode, benchmark.gradients), loss, inputs)
        if implementation.execution == "dynamic":
            step.function.set_inputs(*declared_inputs)
        return step

    for implementation in _list_implementations(benchmark):
        with implementation.activate():
            step = create_step(implementation)
            try:
                results[implementation] = [_select_elements(tensor.asnumpy()).copy() for tensor in step()]
            except (RuntimeError, TypeError, ValueError) as error:
                if implementation.source != "baseline":
                    raise
                reset_autograd_state()
                baseline_errors[implementation.name] = str(error).strip().splitlines()[0]
                continue
            if implementation.source != "baseline":
                described_inputs = declared_inputs if implementation.execution == "dynamic" else inputs
                backends[implementation.name] = describe_dispatch(sample.create_loss(), described_inputs)[0]
        timers[implementation.name] = create_local_timer(step, implementation.activate)
    _verify_implementations(sample, results)
    if benchmark.includes_scaling:
        timers |= _create_scaling_timers(benchmark, sample, inputs)
    if benchmark.includes_floor:
        timers |= _create_floor_timers(benchmark, create_step(Implementation("package", "eager")))
    value = float(results[Implementation("package", benchmark.modes[0])][0][0])
    timers |= {name: timer for _, name, timer in _create_loss_timers(frameworks, benchmark, sample, value)}
    return describe_benchmark(benchmark) | {
        "baseline": baseline_label,
        "backends": backends,
        "baseline_errors": baseline_errors,
        "times": time_implementations(timers, seconds),
    }


def _measure_framework_peak(framework: Framework, name: str) -> int:
    framework.send_request("release_memory")
    call = partial(framework.send_request, "call", name)
    return measure_resident_growth(call, framework.process.pid)


def measure_memory(benchmark: Benchmark, frameworks: Sequence[Framework]) -> Row:
    sample = SampleInput(benchmark.case)
    # This call also stores the kernels in the cache, so that the measured processes need not compile them.
    step = Step(Workload(sample.case, "eager", benchmark.gradients), sample.create_loss(), sample.create_tensors())
    value, *gradients = step()
    peaks = {}
    for implementation in _list_implementations(benchmark):
        workload = Workload(sample.case, implementation.mode, benchmark.gradients)
        peaks[implementation.name] = measure_peak_bytes(workload, implementation.source == "baseline")
    for framework, name, _ in _create_loss_timers(frameworks, benchmark, sample, float(value)):
        # JAX may free an earlier result during a call, which can only lower the figure.
        peaks[name] = max(_measure_framework_peak(framework, name) for _ in range(3))
    return describe_benchmark(benchmark) | {"gradient_bytes": sum(x.nbytes for x in gradients), "peak_bytes": peaks}
