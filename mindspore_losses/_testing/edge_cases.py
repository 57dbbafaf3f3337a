"""Inputs at the limits of range, precision and shape, with their exact results. `check` and the tests run them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .reference import Array, Shape

INF, NAN, LOG2 = math.inf, math.nan, math.log(2)


@dataclass(frozen=True)
class EdgeCase:
    loss: str
    name: str
    # The call's arguments. A number or a list is float32.
    inputs: Sequence[Any]
    # The expected value, or None to check only the gradient.
    value: Any = None
    # The expected gradient of the summed value with respect to `inputs[gradient_index]`, broadcast to its shape.
    gradient: Any = None
    gradient_index: int = 0
    # Constructor arguments. NumPy arrays become tensors.
    options: Mapping[str, Any] = field(default_factory=dict)
    # By default the tolerance of the result's dtype.
    tolerance: float | None = None

    def get_arrays(self) -> list[Array | None]:
        return [x if x is None or isinstance(x, np.ndarray) else np.array(x, np.float32) for x in self.inputs]

    def get_float_dtypes(self) -> set[str]:
        return {x.dtype.name for x in self.get_arrays() if x is not None and "float" in x.dtype.name}


def make_arrays(dtype: str, *values: Any) -> list[Array]:
    return [np.array(value, dtype) for value in values]


def make_full(shape: Shape, value: float, dtype: str = "float32") -> Array:
    """A constant array that occupies no memory until it is used."""
    return np.broadcast_to(np.array(value, dtype), shape)


def make_indices(*values: Any) -> Array:
    return np.array(values, np.int32)


_MEAN, _SUM, _NONE = ({"reduction": reduction} for reduction in ("mean", "sum", "none"))
_EXTREME_ERRORS = ([1e-4, 1000, -1e30, INF], 0)
_LOWEST = float(np.finfo(np.float32).min)
_SMOOTHED_NORM = math.hypot(1e-4, 1e-3)
_LONG_FLOAT16 = (make_full((70000,), 20, "float16"), make_full((70000,), 0, "float16"))

_EXACT_ROWS: list[tuple[str, str, list[Array], Any, Mapping[str, Any]]] = [
    ("l1", "uint8 does not wrap", make_arrays("uint8", [0], [1]), 1, _MEAN),
    ("l1", "uint8 sum", make_arrays("uint8", [200, 200], [0, 0]), 400, _SUM),
    ("l1", "int32 mean", make_arrays("int32", [1, 0], [0, 0]), 0.5, _MEAN),
    ("l1", "int8 range", make_arrays("int8", [127], [-128]), 255, _MEAN),
    ("l1", "int32 precision", make_arrays("int32", [2**31 - 1], [2**31 - 2]), 1, _MEAN),
    ("l1", "int32 range", make_arrays("int32", [2**31 - 1], [-(2**31)]), 2**32, _MEAN),
    ("l1", "int64 precision", make_arrays("int64", [2**62 + 1], [2**62]), 1, _MEAN),
    ("l1", "int64 range", make_arrays("int64", [2**63 - 1], [-(2**63)]), 2.0**64, _MEAN),
    ("l1", "uint64 precision", make_arrays("uint64", [2**63], [2**63 + 3]), 3, _MEAN),
    ("l1", "float64 range", make_arrays("float64", [0.1, 1e39, 1e-50], [0, 0, 0]), [0.1, 1e39, 1e-50], _NONE),
    ("l1", "float64 mean", make_arrays("float64", [0.1], [0]), 0.1, _MEAN),
    ("l1", "float16 difference", make_arrays("float16", [40000, 0], [-40000, 0]), 40000, _MEAN),
    ("l1", "float16 result overflows", make_arrays("float16", [40000, 0], [-40000, 0]), INF, _SUM),
    ("mse", "uint8 does not wrap", make_arrays("uint8", [0], [16]), 256, _MEAN),
    ("mse", "int32 square", make_arrays("int32", [50000], [0]), 2.5e9, _MEAN),
    ("mse", "float16 square", make_arrays("float16", [300, 0, 0, 0], [0, 0, 0, 0]), 22500, _MEAN),
]

_REGRESSION_CASES = [
    *(EdgeCase(*row[:4], options=row[4], tolerance=0) for row in _EXACT_ROWS),
    EdgeCase("l1", "tie, NaN and inf", ([0, NAN, INF, -INF], [0] * 4), [0, NAN, INF, INF], [0, 0, 1, -1], 0, _NONE),
    EdgeCase("l1", "masked NaN", ([2, NAN, INF], [0, 0, 0], None, [1, 0, 0]), 2, [1, 0, 0]),
    EdgeCase("l1", "zero total weight", ([1, 2], [0, 0], [0, 0]), 0, 0),
    EdgeCase("l1", "empty sum", ([], []), 0, options=_SUM),
    EdgeCase("l1", "empty mean", ([], []), NAN),
    EdgeCase("rmse", "zero error", ([1, 2], [1, 2]), 0, 0),
    EdgeCase("huber", "float16 gradient", make_arrays("float16", [40000], [0]), 39999.5, 1),
    EdgeCase("huber", "infinite delta", ([3], [0]), 4.5, 3, options={"delta": INF}),
    EdgeCase("huber", "extreme errors", _EXTREME_ERRORS, [5e-9, 999.5, 1e30, INF], [1e-4, 1, -1, 1], 0, _NONE),
    EdgeCase("log_cosh", "extreme errors", _EXTREME_ERRORS, [5e-9, 1000 - LOG2, 1e30, INF], [1e-4, 1, -1, 1], 0, _NONE),
    EdgeCase("quantile", "extreme errors", _EXTREME_ERRORS, [5e-5, 500, 5e29, INF], [0.5, 0.5, -0.5, 0.5], 0, _NONE),
    EdgeCase(
        "charbonnier",
        "extreme errors",
        _EXTREME_ERRORS,
        [_SMOOTHED_NORM, 1000, 1e30, INF],
        [1e-4 / _SMOOTHED_NORM, 1, -1, 1],
        options=_NONE,
    ),
    EdgeCase("smooth_l1", "zero beta", ([0.5, -2], [0, 0]), [0.5, 2], [1, -1], options={"beta": 0}),
    EdgeCase("smooth_l1", "tiny beta", ([0.5, -20], [0, 0]), [0.5, 20], [1, -1], options={"beta": 1e-38}),
    EdgeCase("smooth_l1", "error near the float32 maximum", ([1e38], [0]), [1e38], 1, options={"beta": 10}),
    EdgeCase("smooth_l1", "float16 mean of 70000", _LONG_FLOAT16, 19.5, 1 / 70000, options=_MEAN),
    EdgeCase("relative_l2", "squares overflow", ([[4e19]], [[2e19]]), 1, 5e-20),
]

_IMPOSSIBLE_CLASS, _PADDED_LOGITS = [[0, 0, -INF]], [[1, 2, 3], [1, 2, 3]]
_PADDED_GRADIENT = [[-0.90996943, 0.24472847, 0.66524096], [0, 0, 0]]
_LOG_PROBS, _COLUMN_LABELS = [[-1, -2], [-3, -4]], make_indices([0], [1])

_CLASSIFICATION_CASES = [
    EdgeCase("bce", "infinite logits", ([-INF, INF, -INF], [0, 1, 1]), [0, 0, INF], [0, 0, -1], options=_NONE),
    EdgeCase("bce", "float16 mean of 70000", _LONG_FLOAT16, 20, 1 / 70000),
    EdgeCase("bce", "mean of 1e7", (make_full((10**7,), 0.1), make_full((10**7,), 0)), 0.74439666, tolerance=1e-5),
    *(
        EdgeCase("cross_entropy", f"-inf logit, {name} labels", (_IMPOSSIBLE_CLASS, labels), LOG2, [[-0.5, 0.5, 0]])
        for name, labels in [("int32", make_indices(0)), ("int64", np.zeros(1, np.int64)), ("float32", [[1, 0, 0]])]
    ),
    *(
        EdgeCase(
            "cross_entropy",
            f"equal {dtype} logits {logit:g} of shape {shape}",
            (make_full(shape, logit, dtype), make_full(shape[:1], 0, "int32")),
            math.log(shape[1]),
        )
        for dtype, shape, logit in [
            ("float16", (10, 1000), 0),
            ("float16", (70000, 2), 0),
            ("float32", (1, 2), 1e8),
            ("float64", (1, 2), 0),
        ]
    ),
    *(
        EdgeCase(
            "cross_entropy",
            f"ignored row of {logit}",
            ([[0, 0], [logit, logit]], make_indices(0, -100)),
            LOG2,
            [[-0.5, 0.5], [0, 0]],
        )
        for logit in (NAN, INF)
    ),
    *(
        EdgeCase(
            "cross_entropy",
            f"all labels ignored, label_smoothing {smoothing}",
            ([[1, 2], [-INF, -INF]], make_indices(-100, -100)),
            value=0,
            gradient=0,
            options={"label_smoothing": smoothing},
        )
        for smoothing in (0.0, 0.1)
    ),
    EdgeCase("cross_entropy", "infinite logit at the label", ([[INF, 0]], make_indices(0)), NAN),
    EdgeCase("cross_entropy", "lowest logits", ([[_LOWEST] * 2], make_indices(0)), LOG2, [[-0.5, 0.5]]),
    EdgeCase("cross_entropy", "one possible class", ([[3, -INF]], make_indices(0)), 0, 0),
    EdgeCase("token_log_probs", "-inf logit", (_IMPOSSIBLE_CLASS, make_indices(0)), 1.5 * LOG2, [[-0.5, 0.5, 0]]),
    *(
        EdgeCase("distillation", f"-inf logits, beta {beta}", (_IMPOSSIBLE_CLASS,) * 2, 0, 0, options={"beta": beta})
        for beta in (0.0, 1.0)
    ),
    EdgeCase("distillation", "disjoint classes", ([[0, -INF]], [[-INF, 0]]), LOG2, 0, options={"beta": 0.5}),
    EdgeCase("distillation", "impossible class", ([[0, -INF]], [[0, 0]]), INF, [[0.5, -0.5]]),
    EdgeCase("cross_entropy", "NaN logit", ([[1, NAN, 2]], make_indices(0)), NAN, NAN),
    EdgeCase("cross_entropy", "integer logits", (make_indices([3, 3]), make_indices(0)), LOG2),
    EdgeCase("cross_entropy", "labels with a class axis", (_LOG_PROBS, _COLUMN_LABELS), 0.81326169),
    EdgeCase("nll", "labels with a class axis", (_LOG_PROBS, _COLUMN_LABELS), 2.5, [[-0.5, 0], [0, -0.5]]),
    *(
        EdgeCase(
            "softmax_cross_entropy",
            f"padding label {label}, {reduction}",
            (_PADDED_LOGITS, make_indices(0, label)),
            value,
            _PADDED_GRADIENT,
            options={"sparse": True, "reduction": reduction},
        )
        for label, reduction, value in [(255, "none", [2.40760596, 0]), (-1, "sum", 2.40760596)]
    ),
    EdgeCase("softmax_cross_entropy", "labels that sum to 3", ([[0, 0]], [[1, 2]]), [3 * LOG2], [[0.5, -0.5]]),
]

_HALVES, _LOG_HALVES = make_full((2, 2), 0.5), [-LOG2, -LOG2]

_PROBABILITY_CASES = [
    EdgeCase("binary_cross_entropy", "float16 0 and 1", make_arrays("float16", [0, 1], [0, 1]), 0, 0),
    EdgeCase(
        "binary_cross_entropy",
        "float16 mean of 70000",
        (make_full((70000,), 0.5, "float16"), make_full((70000,), 1, "float16")),
        LOG2,
        -2 / 70000,
    ),
    EdgeCase(
        "binary_cross_entropy",
        "broadcast weight",
        (_HALVES, make_full((2, 2), 1)),
        [[LOG2, 3 * LOG2]] * 2,
        [-2, -6],
        options={"weight": np.array([1, 3], np.float32), **_NONE},
    ),
    EdgeCase("binary_cross_entropy", "clamped logs", ([1e-20, 0, 1], [1, 1, 0]), [46.051702, 100, 100], options=_NONE),
    EdgeCase("kl_div", "target gradient", (_LOG_HALVES, [0.2, 0.8]), 0.19274476, [0.08370927, 1.47000363], 1, _SUM),
    EdgeCase("kl_div", "zero target against -inf", ([-INF, -1], [0, 1]), 1, [0, -1], options=_SUM),
    EdgeCase("kl_div", "NaN target", ([-1, -1], [NAN, 0.5]), NAN, [NAN, -0.5], options=_SUM),
    EdgeCase("kl_div", "-inf log target", ([-INF, -1], [-INF, 0]), 1, [0, 2], 1, {"log_target": True, **_SUM}),
    EdgeCase(
        "kl_div",
        "float16 mean of 70000",
        (make_full((70000,), -2, "float16"), make_full((70000,), 1, "float16")),
        2,
        -1 / 70000,
    ),
    EdgeCase(
        "kl_div",
        "masked sample",
        ([[-1, -3], [NAN, NAN]], [[1, 1], [NAN, 1]], [[1], [0]]),
        4,
        [[-1], [0]],
        options={"reduction": "batchmean"},
    ),
]

_FOCAL_CASES = [
    *(
        EdgeCase(loss, f"certain predictions, gamma {gamma}", inputs, 0, 0, options={"gamma": gamma})
        for loss, inputs in [
            ("softmax_focal", ([[200, 0], [0, -INF]], make_indices(0, 0))),
            ("sigmoid_focal", ([200, -200, INF, -INF], [1, 0, 1, 0])),
        ]
        for gamma in (0, 0.5, 2)
    ),
    EdgeCase("softmax_focal", "certain probability labels", ([[0, -INF]], [[1, 0]]), 0, 0, options={"gamma": 0.5}),
    EdgeCase("softmax_focal", "impossible label", ([[0, -INF]], make_indices(1)), INF, [[1, -1]]),
    EdgeCase("sigmoid_focal", "wrong predictions", ([-200, INF], [1, 0]), [50, INF], [-0.25, 0.75], options=_NONE),
]

_NO_ACTIVATION, _FLOAT16_ONES = {"activation": None}, make_full((1, 1, 200, 200), 1, "float16")

_IMAGE_CASES = [
    EdgeCase("soft_dice", "both inputs zero", [make_full((1, 2, 4), 0)] * 2, 0, options=_NO_ACTIVATION),
    EdgeCase("soft_dice", "no smoothing", [make_full((1, 2, 4), 0)] * 2, 0, 0, options={"smooth": 0, **_NO_ACTIVATION}),
    EdgeCase("soft_dice", "float16 sums", (_FLOAT16_ONES, _FLOAT16_ONES), 0, options=_NO_ACTIVATION),
    EdgeCase("soft_dice", "all labels ignored", ([[[NAN], [INF]]], make_indices([-100])), 0, 0),
    # The float32 variance of a flat window is rounding error, of about 1e-4 of the constant C2.
    EdgeCase("ssim", "flat images", [make_full((1, 1, 16, 16), x) for x in (0.9, 0.8)], 0.00689608, tolerance=1e-3),
    EdgeCase("ssim", "equal images", [make_full((1, 1, 11, 11), 0.3)] * 2, 0, 0),
    EdgeCase("total_variation", "uint8 does not wrap", make_arrays("uint8", [[1, 0], [0, 255]]), 512, options=_SUM),
    EdgeCase("total_variation", "single row", ([[0, 1, 4]],), 2, [[-0.5, 0, 0.5]]),
    EdgeCase("total_variation", "flat image", ([[1, 1], [1, 1]],), 0, 0, options={"isotropic": True}),
    EdgeCase(
        "total_variation",
        "squares overflow",
        ([[0, 3e30], [4e30, NAN]],),
        5e30,
        [[-1.4, 0.6], [0.8, 0]],
        options={"isotropic": True},
    ),
]

EDGE_CASES = [*_REGRESSION_CASES, *_CLASSIFICATION_CASES, *_PROBABILITY_CASES, *_FOCAL_CASES, *_IMAGE_CASES]
