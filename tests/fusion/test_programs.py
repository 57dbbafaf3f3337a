"""Whole losses under `fuse`: hand-written ones, MindSpore's Cells, this package's losses, and random programs."""

import random

import numpy as np
import pytest
from fusion_checks import assert_matches_code, define_source
from mindspore import Tensor, nn

from mindspore_losses import explain, fuse
from mindspore_losses._backends import cpu

pytestmark = pytest.mark.cpu_backend

HANDWRITTEN_NAMES = """ciou varifocal distribution_focal text_detection silog berhu end_point_error hinge info_nce
    angular_margin vae learned_weights"""


@pytest.mark.slow_in_graph_mode
@pytest.mark.parametrize("name", HANDWRITTEN_NAMES.split())
def test_handwritten_loss_is_fused(mode, handwritten_cases, name):
    case = handwritten_cases[name]
    loss, inputs = case.create_loss(), list(map(Tensor, case.create_inputs(2000)))
    # MindSpore's gradient for these labels goes through integers or bools.
    constant_count = int(name in ("distribution_focal", "silog"))
    unfused_count = int(case.has_matrix_product)
    assert_matches_code(loss, *inputs, unfused_count=unfused_count, tolerance=2e-4, constant_count=constant_count)


def compute_dice(x, y):
    probabilities = x.softmax(1)
    return (1 - 2 * (probabilities * y).sum(2) / (probabilities.sum(2) + y.sum(2) + 1)).mean()


@pytest.mark.parametrize("name", ["boxes", "dice"])
def test_short_axes_run_in_vectors(name, handwritten_cases, monkeypatch):
    programs, compile_program = [], cpu.compile_program
    monkeypatch.setattr(cpu, "compile_program", lambda graph: programs.append(compile_program(graph)) or programs[-1])
    if name == "boxes":
        loss, arrays = handwritten_cases["ciou"].create_loss(), handwritten_cases["ciou"].create_inputs(4 * 1003)
    else:
        loss, arrays = compute_dice, np.random.default_rng(0).random((2, 1003, 2, 5), "float32")
    assert_matches_code(loss, *map(Tensor, arrays), tolerance=2e-4)
    steps = [step for program in programs for item in program.plan.passes for step in item.steps]
    assert steps
    assert all(step.kernel.width > 1 for step in steps if step.rows.size * step.columns.size > 64)
    assert max(len(program.describe_kernels()) for program in programs) <= (1 if name == "boxes" else 2)


def create_tensors():
    generator = np.random.default_rng(0)
    x, y, z = generator.standard_normal((3, 12, 5), "float32")
    labels, p = generator.integers(0, 5, 12, "int32"), generator.random((12, 5), "float32")
    arrays = {"x": x, "y": y, "z": z, "p": p, "s": np.sign(y), "i": labels}
    return {name: Tensor(array) for name, array in arrays.items()}


# The constructor's arguments and the call's.
BUILTIN_CALLS = {
    "MarginRankingLoss": ("0.25", "x, z, s"),
    "HingeEmbeddingLoss": ("", "x, s"),
    "PoissonNLLLoss": ("full=True", "x, 4 * p"),
    "GaussianNLLLoss": ("full=True", "x, y, p"),
    "MultiMarginLoss": ("2", "x, i.astype(ms.int64)"),
    "TripletMarginWithDistanceLoss": ("swap=True", "x, y, z"),
    "DiceLoss": ("", "x, p"),
    "MultiClassDiceLoss": ("", "x, p"),
    "FocalLoss": ("", "x, i[:, None]"),
    "CosineEmbeddingLoss": ("", "x, z, s[:, 0]"),
    "MultiLabelSoftMarginLoss": ("", "x, p"),
    "L1Loss": ("", "x, y"),
    "MAELoss": ("'sum'", "x, y"),
    "MSELoss": ("'none'", "x, y"),
    "RMSELoss": ("", "x, y"),
    "SmoothL1Loss": ("0.5", "x, y"),
    "HuberLoss": ("", "x, y"),
    "BCELoss": ("", "p, p * p"),
    # The eager gradient of its mean keeps the element count of the process's first call.
    "BCEWithLogitsLoss": ("'sum'", "x, p"),
    "KLDivLoss": ("'batchmean'", "x, p"),
    "NLLLoss": ("", "x, i"),
    "CrossEntropyLoss": ("label_smoothing=0.1", "x, i"),
    "SoftmaxCrossEntropyWithLogits": ("True, 'sum'", "x, i"),
}


@pytest.mark.slow_in_graph_mode
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (index > 5)) for index, name in enumerate(BUILTIN_CALLS)]
)
def test_builtin_loss_cell_keeps_its_own_results(mode, name):
    options, arguments = BUILTIN_CALLS[name]
    tensors = create_tensors()
    loss = define_source("", f"return nn.{name}({options})")()
    function = define_source(", ".join(tensors), f"return loss({arguments})", loss=loss)
    assert_matches_code(function, *tensors.values(), constant_count=2)


@pytest.mark.slow
def test_builtin_loss_without_a_cpu_kernel_raises_its_own_error():
    with pytest.raises(RuntimeError, match=r"Unsupported op \[MultilabelMarginLoss\]"):
        fuse(nn.MultilabelMarginLoss())(Tensor([[0.5, 1.0]]), Tensor(np.array([[1, -1]], "int32"))).asnumpy()


def test_builtin_loss_that_samples_runs_as_written():
    tensors = create_tensors()
    inputs = tensors["y"], tensors["y"][:, 0], tensors["i"], tensors["x"]
    fused = fuse(nn.SampledSoftmaxLoss(3, 12, seed=1))
    assert "UniformCandidateSampler" in str(explain(fused, *inputs))
    assert fused(*inputs).shape == (12,)


@pytest.mark.slow_in_graph_mode
def test_losses_of_this_package_share_one_pass(mode):
    statement = "return 0.8 * l1(x, y) + 0.2 * losses.functional.mse_loss(x, y, mask=p > 0.5), entropy(x, i)"
    scope = define_source("", "return {'l1': losses.L1Loss(), 'entropy': losses.CrossEntropyLoss(ignore_index=2)}")()
    tensors = create_tensors()
    assert_matches_code(define_source(", ".join(tensors), statement, **scope), *tensors.values())
    regression = define_source(", ".join(tensors), statement.rpartition(", entropy")[0], **scope)
    assert len(explain(fuse(regression), *tensors.values()).kernels) == 1


# Each keeps the shape (rows, 4), and has no point near which rounding could select another branch or be amplified.
STEPS = """{a} + {b}; {a} - 0.5 * {b}; {a} * {b}.tanh(); {a} / (1 + {b} ** 2); ops.sigmoid({a}); ops.atan({a}) * 2
    ops.sin({a}); ops.log1p({a}.square()); ops.sqrt({a} * {a} + 1); ops.where(m, {a}, {b}); {a} * m
    ops.maximum(x, y) * ops.cos({a}); x.clip(-0.5, 0.5) + {a}; ops.stop_gradient({a}) + {b}
    {a} - {a}.mean({axis}, True)
    ops.softmax({a}, {axis}); ops.log_softmax({a}, {axis}); {a} + 0.1 * {b}.sum(axis=1, keepdims=True); {a} + {b}.mean()
    {a} * ops.amax(x, {axis}, True); {a} + ops.logsumexp({b}, {axis}, True); {a} + {b}.var({axis}, 0, True)
    ops.concat([{a}[:, 1:], {b}[:, :1]], 1); ops.stack([{a}[:, 3], {b}[:, 0], {a}[:, 1], {b}[:, 1]], -1)
    ops.concat([{b}[3:], {a}[:3]]); {a}.T.reshape(-1, 4); {a} + {b}[2]; ops.tile({a}[:, 1:3], (1, 2))
    {a} + ops.gather_elements({b}, 1, i[:, None]); {a} * ops.one_hot(i, 4); {a} + {b}[m].mean()
    {a}.reshape(-1, 2, 2).softmax(1).reshape(-1, 4); ({a}.astype(ms.float64) * 0.3).astype(ms.float32)
    ops.matmul({a}, {b}[:4].tanh()); ops.cumsum({a}, 1) * 0.5"""


def generate_program(seed):
    generator, names, statements = random.Random(seed), ["x", "y"], []
    templates = [item.strip() for line in STEPS.splitlines() for item in line.split(";")]
    for index in range(generator.randint(2, 8)):
        operands = {"a": generator.choice(names[-2:]), "b": generator.choice(names), "axis": generator.randrange(2)}
        statements.append(f"v{index} = {generator.choice(templates).format(**operands)}")
        names.append(f"v{index}")
    result = generator.choice(["{0}.mean()", "{0}.sum(1) + x[:, 0]", "({0} * {1}).sum(), {1} * 2"])
    return [*statements, f"return {result.format(names[-1], generator.choice(names))}"]


@pytest.mark.slow_in_graph_mode
@pytest.mark.parametrize("seed", [*range(3), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 24))])
def test_random_program_matches_the_code_as_written(mode, seed):
    statements, generator = generate_program(seed), np.random.default_rng(seed)
    shape = (generator.choice([5, 70, 333]), 4)
    x, y = (generator.integers(-8, 9, (2, *shape)) / 4).astype("float32")
    inputs = map(Tensor, (x, y, generator.random(shape) < 0.7, generator.integers(0, 4, shape[0], "int32")))
    unfused_count = sum("matmul" in line or "cumsum" in line for line in statements)
    assert_matches_code(define_source("x, y, m, i", *statements), *inputs, unfused_count=unfused_count, tolerance=3e-4)
