"""`mindspore-losses check`."""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

from .._compat.autograd import reset_autograd_state
from .._testing import LOSSES, Case, SampleInput, accuracy, create_default_case, create_full_case, devices
from .._testing.edge_cases import EDGE_CASES, EdgeCase
from . import options, report

_EDGE_COLUMN = "edge values"


class _Check(NamedTuple):
    mode: str
    # A dtype, or `_EDGE_COLUMN`.
    column: str
    name: str
    case: Case | EdgeCase
    # Whether the output's gradient is the constant 1, rather than a tensor.
    is_training_step: bool


def _generate_checks(loss: str, mode: str, dtypes: list[str]) -> Iterator[_Check]:
    for dtype in dtypes:
        yield _Check(mode, dtype, "default options", create_default_case(loss, dtype=dtype), True)
        yield _Check(mode, dtype, "all options", create_full_case(loss, dtype=dtype), False)
    for case in EDGE_CASES:
        if case.loss == loss and (case.get_float_dtypes() or {"float32"}) <= set(dtypes):
            yield _Check(mode, _EDGE_COLUMN, case.name, case, True)


def _run_check(check: _Check) -> dict[str, Any]:
    errors: dict[str, accuracy.Error] = {}
    backend, declined = None, dict[str, str]()
    try:
        with devices.use_mode(check.mode):
            if isinstance(check.case, EdgeCase):
                backend, declined = devices.describe_dispatch(*accuracy.create_edge_call(check.case))
                errors = accuracy.compute_edge_errors(check.case, check.is_training_step)
            else:
                sample = SampleInput(check.case)
                backend, declined = devices.describe_dispatch(sample.create_loss(), sample.create_tensors())
                compute_errors = accuracy.compute_training_errors if check.is_training_step else accuracy.compute_errors
                errors = compute_errors(sample, sample.create_loss())
        failure = accuracy.describe_failure(errors)
    except Exception as error:
        # One op without a kernel must not hide the results of the other losses.
        reset_autograd_state()
        failure = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
    return {
        "loss": check.case.loss,
        "mode": check.mode,
        "group": check.column,
        "case": check.name,
        "backend": backend,
        "declined": declined,
        "errors": {name: value if math.isfinite(value) else None for name, (value, _) in errors.items()},
        "failure": failure,
    }


def _format_cell(results: list[dict[str, Any]]) -> str:
    if not results:
        return "-"
    backends = "/".join(dict.fromkeys(result["backend"] or "?" for result in results))
    if any(result["failure"] for result in results):
        return f"FAILED {backends}"
    return f"ok {max(error for result in results for error in result['errors'].values()):.0e} {backends}"


def run_checks(
    device: options.Device = "CPU",
    loss: options.Losses = None,
    dtype: options.Dtypes = None,
    mode: options.Modes = None,
    json_file: options.JsonFile = None,
) -> None:
    """Compare every loss and its gradients with float64 references and exact edge values. Exits with 1 on a failure."""
    dtypes = options.get_selected_values(dtype, devices.get_float_dtypes(device.value))
    table_rows = list(product(options.get_loss_names(loss, LOSSES), options.get_selected_values(mode, devices.MODES)))
    report.require_writable(json_file)
    options.select_device(device.value, dtypes)
    report.print_machine()
    checks = [check for row in table_rows for check in _generate_checks(*row, dtypes)]
    results = [_run_check(check) for check in report.track_progress(checks, "Checking")]

    cells, columns = defaultdict(list), [*dtypes, _EDGE_COLUMN]
    for result in results:
        cells[result["loss"], result["mode"], result["group"]].append(result)
    body = [(*row, *(_format_cell(cells[(*row, column)]) for column in columns)) for row in table_rows]
    report.print_table(["loss", "mode", *columns], body, text_column_count=2 + len(columns))
    report.print_declined_backends((result["mode"], result["declined"]) for result in results)
    failures = [result for result in results if result["failure"]]
    for result in failures:
        report.print_line("{loss}, {mode}, {group}, {case}, {backend} back end: {failure}".format(**result))
    report.print_line(
        f"{len(results) - len(failures)} of {len(results)} checks passed."
        " A cell shows the largest relative error of an element, and the back ends that ran."
    )
    report.write_json(json_file, results)
    if failures:
        raise SystemExit(1)
