"""`mindspore-losses bench`."""

from dataclasses import asdict, replace
from itertools import product
from typing import Annotated, Any

import psutil
import typer

from .._benchmarking.comparison import Comparison, ComparisonError, compare_with_baseline
from .._benchmarking.timing import Timing
from .._benchmarking.workload import GRADIENT_POSITIONS, Workload
from .._compiler.dtypes import DTYPE_NAMES
from .._testing import LOSSES, Case, devices, get_unsupported_reason
from . import options, report

_DEFAULT_SHAPES: list[tuple[int, ...]] = [(32, 10), (256, 784), (1024, 3072)]
# Dominated by the float64 reference.
_BYTES_PER_ELEMENT = 150
# Below this size the resident memory of a call is lost in that of the interpreter.
_MIN_ELEMENTS_FOR_CPU_MEMORY = 1_000_000
_GRADIENT_LABELS = {"none": "value", "logits": "+ gradient", "both": "+ both gradients"}

Reduction: Any = options.create_choice_type(dict.fromkeys(name for info in LOSSES.values() for name in info.reductions))
Gradients: Any = options.create_choice_type(GRADIENT_POSITIONS)
Interface: Any = options.create_choice_type(("class", "function"))
LabelDtype: Any = options.create_choice_type(dtype for dtype in DTYPE_NAMES if "complex" not in dtype)


def _parse_integers(option: str, text: str) -> tuple[int, ...]:
    try:
        return tuple(int(part) for part in text.strip("() ").rstrip(",").split(","))
    except ValueError:
        report.exit_with_error(f"{option} must be comma-separated integers, but got {text!r}.")


def _parse_shape(option: str, text: str) -> tuple[int, ...]:
    shape = _parse_integers(option, text)
    if min(shape) < 1:
        report.exit_with_error(f"{option} must have sizes of at least 1, but got {text!r}.")
    return shape


def _get_default_shapes(loss: str) -> list[tuple[int, ...]]:
    info = LOSSES[loss]
    return _DEFAULT_SHAPES if info.benchmark_shape in _DEFAULT_SHAPES else [info.sample_shape, info.benchmark_shape]


def _select_supported_cases(cases: list[Case]) -> list[Case]:
    reasons = list(dict.fromkeys(filter(None, map(get_unsupported_reason, cases))))
    supported_cases = [case for case in cases if not get_unsupported_reason(case)]
    if not supported_cases:
        report.exit_with_error(f"{reasons[0]}.")
    largest_case = max(supported_cases, key=lambda case: case.element_count)
    required_bytes, available_bytes = largest_case.element_count * _BYTES_PER_ELEMENT, psutil.virtual_memory().available
    if required_bytes > available_bytes:
        report.exit_with_error(
            f"The shape {largest_case.shape} needs about {required_bytes // 10**9:,} GB of memory,"
            f" but {available_bytes / 1e9:.0f} GB are available."
        )
    for reason in reasons:
        report.print_line(f"Skipped: {reason}.")
    return supported_cases


def _format_timing(timing: Timing) -> str:
    return f"{timing.median * 1e6:,.0f} ({timing.p95 * 1e6:,.0f})"


def _format_row(result: Comparison) -> list[str]:
    workload, case, peaks = result.workload, result.workload.case, (result.peak_bytes, result.baseline_peak_bytes)
    return [
        case.loss,
        ",".join(map(str, case.shape)),
        case.dtype,
        case.reduction,
        workload.mode,
        _GRADIENT_LABELS[workload.gradients],
        result.baseline_label,
        result.backend,
        _format_timing(result.baseline),
        _format_timing(result.candidate),
        f"{result.speedup:.1f}x",
        f"{result.gigabytes_per_second:.1f}",
        " / ".join("-" if peak is None else f"{peak / 1e6:.0f}" for peak in peaks),
        f"{result.relative_error:.0e}",
    ]


def _print_results(results: list[Comparison]) -> None:
    labels = ["loss", "shape", "dtype", "reduction", "mode", "workload", "baseline"]
    columns = [*labels, "back end", "baseline µs", "package µs", "speed-up", "GB/s", "peak MB", "error"]
    rows = [_format_row(result) for result in results]
    # Labels that every row shares are printed once, which keeps the table narrow.
    shared_columns = [index for index in range(len(labels)) if len({row[index] for row in rows}) == 1]
    report.print_line(", ".join(f"{labels[index]} {rows[0][index]}" for index in shared_columns))
    header, *body = (
        [cell for index, cell in enumerate(row) if index not in shared_columns] for row in [columns, *rows]
    )
    report.print_table(header, body, len(labels) - len(shared_columns) + 1)
    report.print_line("Times: median (95th percentile). Peak MB: package / baseline, on the device, beyond the inputs.")
    report.print_declined_backends((result.workload.mode, result.declined) for result in results)


def _create_record(result: Comparison) -> dict[str, Any]:
    record = asdict(result) | {"candidate": result.candidate._asdict(), "baseline": result.baseline._asdict()}
    workload = record.pop("workload")
    return workload.pop("case") | workload | record


def _create_shape_option(help_text: str) -> Any:
    return typer.Option(metavar="SIZES", help=help_text)


def run_benchmarks(
    loss: options.Losses = None,
    shape: Annotated[list[str] | None, _create_shape_option("Repeatable: the logits' shape, such as 256,784.")] = None,
    dtype: options.Dtypes = None,
    reduction: Annotated[list[Reduction] | None, typer.Option(help="Repeatable. By default the mean.")] = None,
    mode: options.Modes = None,
    gradients: Annotated[list[Gradients] | None, typer.Option(help="Repeatable. By default none and logits.")] = None,
    interface: Annotated[Interface, typer.Option(help="Which form of the loss to call.")] = "class",
    label_dtype: Annotated[LabelDtype | None, typer.Option(metavar="NAME", help="Such as uint8.")] = None,
    label_shape: Annotated[str | None, _create_shape_option("Labels that broadcast, such as 3,1,1.")] = None,
    weight_shape: Annotated[str | None, _create_shape_option("Pass a weight of this shape.")] = None,
    mask_shape: Annotated[str | None, _create_shape_option("Pass a mask of this shape.")] = None,
    axis: Annotated[str | None, typer.Option(metavar="AXES", help="Reduce only these axes, such as 1,2,3.")] = None,
    seconds: Annotated[float, typer.Option(min=0, max=3600, help="How long to time each row.")] = 1.5,
    device: options.Device = "CPU",
    json_file: options.JsonFile = None,
) -> None:
    """Time losses beside the built-in ones, after checking their results. By default L1 in float32, at three sizes."""
    template = Case(
        "",
        (),
        label_dtype=label_dtype and label_dtype.value,
        label_shape=None if label_shape is None else _parse_shape("--label-shape", label_shape),
        weight_shape=None if weight_shape is None else _parse_shape("--weight-shape", weight_shape),
        mask_shape=None if mask_shape is None else _parse_shape("--mask-shape", mask_shape),
        axis=None if axis is None else _parse_integers("--axis", axis),
    )
    shapes = [_parse_shape("--shape", text) for text in shape or ()]
    dtypes = options.get_selected_values(dtype, ["float32"])
    cases = [
        replace(template, loss=name, shape=case_shape, dtype=case_dtype, reduction=case_reduction)
        for name in options.get_loss_names(loss, ["l1"])
        for case_shape, case_dtype, case_reduction in product(
            shapes or _get_default_shapes(name), dtypes, options.get_selected_values(reduction, ["mean"])
        )
    ]
    grid = product(
        _select_supported_cases(cases),
        options.get_selected_values(mode, devices.MODES),
        options.get_selected_values(gradients, ["none", "logits"]),
    )
    workloads = [Workload(*fields, interface.value) for fields in grid]
    report.require_writable(json_file)
    options.select_device(device.value, dtypes)
    report.print_machine()
    results, errors = [], []
    try:
        for workload in report.track_progress(workloads, "Timing"):
            measures_memory = device.value != "CPU" or workload.case.element_count >= _MIN_ELEMENTS_FOR_CPU_MEMORY
            try:
                results.append(compare_with_baseline(workload, seconds, measures_memory))
            except ComparisonError as error:
                errors.append(f"In {workload.mode} mode: {error}")
    finally:
        # The finished rows are reported after an interruption too.
        if results:
            _print_results(results)
            report.write_json(json_file, [_create_record(result) for result in results])
    if errors:
        report.exit_with_error("\n".join(dict.fromkeys(errors)), status=1)
