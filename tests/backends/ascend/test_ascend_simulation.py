"""Kernel selection, fusion and launches under MindSpore's real Ascend plugin, with CPU fall-back off.

The CANN libraries are stubs, so nothing here computes a value or measures a time.
"""

from functools import cache

import pytest
from ascend_cases import ROWS, TRANSFORMS
from ascend_costs import parse_graph_cost
from ascend_simulation import (
    DOCS_PATH,
    MINT_CLASSES,
    MODES,
    TABLE_PATTERN,
    TABLE_ROWS,
    format_cost_table,
    list_table_calls,
)

pytestmark = [pytest.mark.slow, pytest.mark.cpu_only]

# The most passes at O0, and the most kernels or launches in any mode.
BUDGETS = {
    "l1": (5, 6),
    "mse": (5, 6),
    "smooth_l1": (5, 6),
    "huber": (5, 6),
    "bce": (7, 6),
    "cross_entropy": (7, 20),
    "nll": (3, 20),
    "softmax_cross_entropy": (7, 20),
    "dense_softmax_cross_entropy": (11, 20),
    # The range checks take 1.5 passes and 1.
    "binary_cross_entropy": (6.5, 10),
    "kl_div": (8, 14),
    "log_cosh": (21, 16),
    "ssim": (156, 80),
    "cosine_embedding": (30, 72),
    "box_iou": (67, 85),
    "distillation": (30, 30),
    "token_log_probs": (36, 42),
    "linear_distillation": (526, 32),
    "linear_token_log_probs": (563, 60),
}
# These must cost no more than their baselines.
BASELINE_ROWS = sorted(set(TABLE_ROWS) - set(BUDGETS))
GUARD_PASSES = 2
NARROW_ROWS = ("l1", "huber", "bce", "cross_entropy", "nll", "dense_softmax_cross_entropy")
NARROW_DTYPES = ("float16", "bfloat16")
COMPOSED_CALLS = [f"composed/{row}/float32" for row in ("l1", "huber", "bce", "cross_entropy", "charbonnier")]
CONTROL_CALL = "control/l1/float32"


def list_calls(mode):
    names = [*list_table_calls(mode), *COMPOSED_CALLS, CONTROL_CALL]
    if mode == "O0":
        names += [f"package/{row}/{dtype}" for row in NARROW_ROWS for dtype in NARROW_DTYPES]
        names += [f"mint_mirror/{row}/float32" for row in MINT_CLASSES]
        names += [f"{transform}/{row}/float32" for transform in TRANSFORMS for row in ("l1", "bce", "cross_entropy")]
    return [*names, "legacy/l1/float32"] if mode == "eager" else names


@pytest.fixture(scope="module")
def get_records(simulation):
    return cache(lambda mode: simulation.measure_calls(mode, list_calls(mode)))


def select_package_records(records):
    return {name: record for name, record in records.items() if name.startswith(("package", "composed", "mint_mirror"))}


@pytest.mark.parametrize("level", MODES)
def test_every_call_selects_kernels_and_the_control_does_not(level, get_records):
    errors = {name: record["error"] for name, record in get_records(level).items() if "error" in record}
    assert "BesselK1" in errors.pop(CONTROL_CALL)
    assert errors == {}


def test_table_has_every_loss():
    assert set(TABLE_ROWS) == set(ROWS)


@pytest.mark.parametrize("row", BUDGETS)
def test_cost_is_within_budget(row, get_records):
    max_passes, max_kernel_count = BUDGETS[row]
    records = [get_records(mode)[f"package/{row}/float32"] for mode in MODES]
    assert 2 <= records[0]["passes"] <= max_passes
    assert all(2 <= len(record["kernels"]) <= max_kernel_count for record in records)


@pytest.mark.parametrize("row", BASELINE_ROWS)
def test_cost_is_at_most_the_baseline(row, get_records):
    records = get_records("O0")
    assert records[f"package/{row}/float32"]["passes"] <= records[f"baseline/{row}/float32"]["passes"]


@pytest.mark.parametrize("row", sorted(set(MINT_CLASSES) - {"kl_div"}))
def test_mint_mirror_adds_at_most_one_guard(row, get_records):
    records = get_records("O0")
    assert records[f"mint_mirror/{row}/float32"]["passes"] <= records[f"mint/{row}/float32"]["passes"] + GUARD_PASSES


def test_o1_is_never_worse_than_o0(get_records):
    for name in [*list_table_calls("O1"), *COMPOSED_CALLS]:
        o0, o1 = get_records("O0")[name], get_records("O1")[name]
        assert o1["passes"] <= o0["passes"], name
        assert len(o1["kernels"]) <= len(o0["kernels"]), name


@pytest.mark.parametrize("row", ["l1", "huber", "bce", "charbonnier"])
def test_composed_elementwise_loss_has_only_fused_kernels_at_o1(row, get_records):
    record = get_records("O1")[f"composed/{row}/float32"]
    assert all(kernel.startswith("GraphKernel_") for kernel in record["kernels"])
    assert record["passes"] <= 5


@pytest.mark.parametrize("narrow_dtype", NARROW_DTYPES)
@pytest.mark.parametrize("row", NARROW_ROWS)
def test_narrow_dtype_adds_one_cast_per_input_and_gradient(row, narrow_dtype, get_records):
    narrow, wide = (get_records("O0")[f"package/{row}/{name}"] for name in (narrow_dtype, "float32"))
    cast_count = 2 if row in ("cross_entropy", "nll") else 3
    # Passes count the bytes of the 16-bit input here, so a float32 pass is 2 and a cast is 3.
    assert narrow["passes"] == pytest.approx(2 * wide["passes"] + 3 * cast_count, abs=0.2)


@pytest.mark.parametrize("level", ["O0", "O1"])
def test_graphs_hold_no_float64_and_no_full_size_constant(level, get_records):
    for name, record in select_package_records(get_records(level)).items():
        assert "Float64" not in record["dtypes"], name
        assert record["largest_constant"] < 0.2, name


def test_eager_mode_launches_only_aclnn_kernels_and_never_copies_to_the_host(get_records):
    for name, record in select_package_records(get_records("eager")).items():
        assert [kernel for kernel in record["kernels"] if not kernel.startswith("aclnn:")] == [], name
        assert record["host_copy_count"] == 0, name


def test_eager_log_shows_legacy_kernels(get_records):
    assert any(kernel.startswith("aclop:") for kernel in get_records("eager")["legacy/l1/float32"]["kernels"])


def test_cost_parser_counts_operands_results_and_constants():
    dump = """
subgraph @main() {
  %0(a) = PrimFunc_Mul(%x, Tensor(shape=[1, 4], dtype=Float32, value=
[[1 2 3 4]]))
      : (<Tensor[Float32], (2, 4)>, <Tensor[Float32], (1, 4)>) -> (<Tensor[Float32], (2, 4)>)
  %1(b) = PrimFunc_Reshape(%0, (8))
      : (<Tensor[Float32], (2, 4)>) -> (<Tensor[Float32], (8)>)
  %2(c) = PrimFunc_Split(%1)
      : (<Tensor[Float16], (8)>) -> (<Tuple[Tensor[Float16]*2], TupleShape((4), (4))>)
"""
    cost = parse_graph_cost(dump, 32)
    assert (cost["kernels"], cost["passes"], cost["largest_constant"]) == (["Mul", "Split"], 3.5, 0.5)


def test_documented_table_is_current(get_records):
    expected = format_cost_table({mode: get_records(mode) for mode in MODES})
    message = "run python tests/backends/ascend/ascend_simulation.py"
    assert TABLE_PATTERN.search(DOCS_PATH.read_text())[0] == expected, message
