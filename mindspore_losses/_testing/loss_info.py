"""The records that describe a loss, and one call of it, to the tests, `check` and `bench`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from math import nan, prod
from typing import Any, NamedTuple

import numpy as np
from mindspore import nn

from .reference import Array, Axis, Reference, Shape


@dataclass(frozen=True)
class Case:
    """One call of a loss, without its data. `shape` is that of the first input."""

    loss: str
    shape: Shape
    dtype: str = "float32"
    reduction: str = "mean"
    # By default `dtype`, or int32 for a loss that accepts class indices. A float dtype selects class probabilities.
    label_dtype: str | None = None
    label_shape: Shape | None = None
    weight_shape: Shape | None = None
    mask_shape: Shape | None = None
    axis: Axis = None
    # Further constructor arguments. NumPy arrays become tensors.
    options: Mapping[str, Any] = field(default_factory=dict)
    # For a loss whose first input has no class axis.
    class_count: int | None = None

    @property
    def element_count(self) -> int:
        return prod(np.broadcast_shapes(self.shape, self.label_shape or ()))

    @property
    def has_float_labels(self) -> bool:
        return "float" in (self.label_dtype or "")

    def get_class_axis(self, default: int = 1) -> int:
        return int(self.options.get("class_axis", default)) % len(self.shape)


class ErrorInput(NamedTuple):
    """A construction or call that must raise `error` with a message that matches `pattern`."""

    error: type[Exception]
    pattern: str
    options: Mapping[str, Any] = {}
    # The call's arguments. With none, the constructor must raise.
    inputs: Sequence[Array | None] = ()


@dataclass(frozen=True, kw_only=True)
class LossInfo:
    """One row of `LOSSES`. Code that differs between losses reads these fields, never a loss's name."""

    loss_class: type[nn.Cell]
    function: Callable[..., Any]
    # Takes the required inputs in float64, then `weight`, `mask`, `reduction`, `axis` and the options as keywords.
    reference: Callable[..., Reference]

    # Sample inputs.
    # Returns the required inputs in call order, any number of them.
    generate_inputs: Callable[[Case, np.random.Generator], list[Array]]
    # The optional tensors that follow them in the class's call. Any other weight goes to the constructor.
    optional_inputs: tuple[str, ...] = ()
    # A small shape whose last axis is one vector plus a remainder, and a shape of about 3 M elements.
    sample_shape: Shape = (3, 5, 19)
    benchmark_shape: Shape = (1024, 3072)
    # Makes a small shape of a supported rank into one that the loss accepts with `options`.
    fit_shape: Callable[[Shape], Shape] | None = None
    # Options away from their defaults.
    options: Mapping[str, Any] = field(default_factory=dict)
    # The `Case` fields that turn on every tensor option at `sample_shape`.
    full_case: Mapping[str, Any] = field(default_factory=dict)
    # The `Case` fields of further cases that the tests compare with the reference.
    extra_cases: Sequence[Mapping[str, Any]] = ()
    # Constructor arguments that follow from the case. The reference does not get them.
    derive_options: Callable[[Case], Mapping[str, Any]] = lambda case: {}
    error_inputs: Sequence[ErrorInput] = ()

    # Capabilities.
    # If false, `function` has several results, and `loss_class` is a Cell of the catalog that sums them.
    has_public_class: bool = True
    # Empty for a loss without a `reduction` parameter, whose cases say "mean".
    reductions: tuple[str, ...] = ("mean", "sum", "none")
    ranks: range = range(10)
    # The default class axis, or None for a loss that accepts no class indices.
    class_axis: int | None = None
    # "element" broadcasts to the first input, "position" to the mask's full shape, and "class" has one entry per class.
    weight_layout: str | None = None
    # The shape to which a mask must broadcast.
    get_full_mask_shape: Callable[[Case], Shape] = lambda case: case.shape
    supports_axis: bool = False
    supports_label_broadcast: bool = False
    supports_float_labels: bool = True
    supports_integer_labels: bool = True
    # The mean over a batch without samples.
    empty_mean: float = nan
    # Whether the loss wraps one of MindSpore's kernels, which has only its own first-order gradient and no ONNX form.
    # `function` then returns the loss and the kernel's further results.
    is_kernel_wrapper: bool = False
    # Whether an accelerator rounds intermediate values to the inputs' 16-bit dtype, for a matrix product.
    has_half_precision_matmul: bool = False

    # Baselines: what a user would run without this package.
    # Takes the constructor arguments. Returns None if this MindSpore version lacks the class.
    create_built_in: Callable[..., nn.Cell | None] = lambda **options: None
    built_in_supports_float64: bool = False
    built_in_supports_label_broadcast: bool = False
    # Takes the constructor arguments, and returns a Cell that is called like `loss_class`.
    create_plain_ops: Callable[..., nn.Cell] | None = None

    @property
    def supports_mask(self) -> bool:
        return "mask" in self.optional_inputs

    def get_full_weight_shape(self, case: Case) -> Shape:
        """The shape to which a weight must broadcast, unless it has one entry per class."""
        return self.get_full_mask_shape(case) if self.weight_layout == "position" else case.shape
