"""Turns a `Case` into seeded inputs, a loss, its expected results and its baseline."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import mindspore
import numpy as np
from mindspore import Tensor, nn

from .baselines import CastInputs
from .catalog import LOSSES
from .loss_info import Case
from .reference import Array, Reference, Shape, TermSum


def create_default_case(name: str, **overrides: Any) -> Case:
    """A small case that is valid for any loss."""
    return Case(name, **{"shape": LOSSES[name].sample_shape, **overrides})


def create_full_case(name: str, **overrides: Any) -> Case:
    """A small case with a weight, a mask and options, as far as the loss accepts them."""
    return create_default_case(name, **{"options": LOSSES[name].options, **LOSSES[name].full_case, **overrides})


def _broadcasts_to(shape: Shape, target: Shape) -> bool:
    size_pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(size in (1, target_size) for size, target_size in size_pairs)


def _get_shape_error(case: Case) -> str | None:
    info, rank = LOSSES[case.loss], len(case.shape)
    broadcasts = [("labels", case.label_shape, case.shape), ("mask", case.mask_shape, info.get_full_mask_shape(case))]
    if info.weight_layout in ("element", "position"):
        broadcasts.append(("weight", case.weight_shape, info.get_full_weight_shape(case)))
    elif case.weight_shape is not None:
        class_count = case.shape[case.get_class_axis(info.class_axis or 1)]
        if case.weight_shape != (class_count,):
            return f"the weight of {case.loss} must have shape {(class_count,)}, but got {case.weight_shape}"
    for name, shape, target in broadcasts:
        if shape is not None and not _broadcasts_to(shape, target):
            return f"the shape {shape} of the {name} does not broadcast to {target}"
    axes = np.atleast_1d(() if case.axis is None else case.axis)
    if not all(-rank <= axis < rank for axis in axes) or len(set(axes % rank)) < len(axes):
        return f"axis {case.axis} is invalid for shape {case.shape}"
    return None


def get_unsupported_reason(case: Case) -> str | None:
    """Why the loss cannot be called as `case` describes, or None if it can."""
    info = LOSSES[case.loss]
    has_integer_labels = case.label_dtype is not None and not case.has_float_labels
    unsupported_options = {
        "an axis": case.axis is not None and not info.supports_axis,
        "labels of another shape": case.label_shape is not None and not info.supports_label_broadcast,
        "a mask": case.mask_shape is not None and not info.supports_mask,
        "a weight": case.weight_shape is not None and info.weight_layout is None,
        f"reduction {case.reduction!r}": case.reduction not in (info.reductions or ("mean",)),
        "bool labels": case.label_dtype == "bool" and info.class_axis is not None,
        "float labels": case.has_float_labels and not info.supports_float_labels,
        "integer labels": has_integer_labels and not info.supports_integer_labels,
        f"inputs of rank {len(case.shape)}": len(case.shape) not in info.ranks,
    }
    for option, is_unsupported in unsupported_options.items():
        if is_unsupported:
            return f"{case.loss} does not accept {option}"
    if info.fit_shape and info.fit_shape(case.shape) != case.shape:
        return f"{case.loss} does not accept shape {case.shape}; the nearest is {info.fit_shape(case.shape)}"
    return _get_shape_error(case)


class Expected(NamedTuple):
    """The reference's value and the gradient of each required input."""

    value: Array
    gradients: tuple[Array | None, ...]


class _FunctionForm(nn.Cell):
    """Calls a loss function with the positional arguments of its class."""

    def __init__(
        self, function: Callable[..., Tensor], input_count: int, names: tuple[str, ...], options: dict[str, Any]
    ) -> None:
        super().__init__()
        self.function, self.input_count, self.names, self.options = function, input_count, names, options

    def construct(self, *inputs: Tensor | None) -> Tensor:
        optional = inputs[self.input_count :]
        keywords = {self.names[index]: optional[index] for index in range(len(optional))}
        result = self.function(*inputs[: self.input_count], **keywords, **self.options)
        return result[0] if isinstance(result, tuple) else result


def is_float(array: Array) -> bool:
    return "float" in array.dtype.name


def get_result_dtype(inputs: Sequence[Array | None]) -> str:
    dtypes = {array.dtype.name for array in inputs if array is not None and is_float(array)}
    return dtypes.pop() if len(dtypes) == 1 else "float64" if "float64" in dtypes else "float32"


def convert_arrays(arrays: Sequence[Array | None]) -> tuple[Tensor | None, ...]:
    return tuple(None if array is None else Tensor(array) for array in arrays)


def convert_options(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: Tensor(value) if isinstance(value, np.ndarray) else value for name, value in options.items()}


class SampleInput:
    """The seeded data of a `Case`. Tests may replace `inputs`, `weight` and `mask`."""

    def __init__(self, case: Case, seed: int = 0) -> None:
        self.case, self.info = case, LOSSES[case.loss]
        self._generator = generator = np.random.default_rng(seed)
        self.inputs = self.info.generate_inputs(case, generator)
        self.weight: Array | None = None
        self.mask: Array | None = None
        if case.weight_shape is not None:
            self.weight = generator.uniform(0.5, 2, case.weight_shape).astype(case.dtype)
        if case.mask_shape is not None:
            self.mask = np.asarray(generator.random(case.mask_shape, np.float32) < 0.7)

    @property
    def result_dtype(self) -> str:
        return get_result_dtype(self.inputs)

    def get_arrays(self) -> list[Array | None]:
        """The positional arguments of the call."""
        arrays = [*self.inputs, *(getattr(self, name) for name in self.info.optional_inputs)]
        while arrays[-1] is None:
            arrays.pop()
        return arrays

    def create_tensors(self) -> tuple[Tensor | None, ...]:
        return convert_arrays(self.get_arrays())

    def _get_case_options(self) -> dict[str, Any]:
        case = self.case
        options = {"axis": case.axis, "reduction": case.reduction if self.info.reductions else None}
        return {**case.options, **{name: value for name, value in options.items() if value is not None}}

    def create_options(self) -> dict[str, Any]:
        """The arguments of the constructor."""
        options = {**self._get_case_options(), **self.info.derive_options(self.case)}
        if self.weight is not None and "weight" not in self.info.optional_inputs:
            options["weight"] = self.weight
        return convert_options(options)

    def create_loss(self, interface: str = "class") -> nn.Cell:
        if interface == "function" and self.info.has_public_class:
            return _FunctionForm(self.info.function, len(self.inputs), self.info.optional_inputs, self.create_options())
        return self.info.loss_class(**self.create_options())

    def create_baseline(self) -> tuple[str, nn.Cell]:
        """Return "built-in" or "plain ops", and that loss. Call the loss under `unpatch()`."""
        case, info = self.case, self.info
        needs_float32 = case.dtype == "bfloat16" or (case.dtype == "float64" and not info.built_in_supports_float64)
        dtype = mindspore.float32 if needs_float32 else getattr(mindspore, case.dtype)
        options = {name: x.astype(dtype) if isinstance(x, Tensor) else x for name, x in self.create_options().items()}
        arrays = self.get_arrays()
        exceeds_built_in = (
            len(arrays) > len(self.inputs)
            or case.axis is not None
            or "class_axis" in options
            or (case.label_shape is not None and not info.built_in_supports_label_broadcast)
        )
        label, loss = "built-in", None if exceeds_built_in else info.create_built_in(**options)
        if loss is None:
            if info.create_plain_ops is None:
                raise NotImplementedError(f"{case.loss} has no baseline for these options.")
            label, loss = "plain ops", info.create_plain_ops(**options)
        if needs_float32 or case.label_dtype is not None:
            is_index = [info.class_axis is not None and x is not None and x.dtype.kind in "iu" for x in arrays]
            loss = CastInputs(loss, tuple(mindspore.int32 if flag else dtype for flag in is_index))
        return label, loss

    def compute_reference(self) -> Reference:
        has_indices = self.info.class_axis is not None
        inputs = [x if has_indices and not is_float(x) else x.astype(np.float64) for x in self.inputs]
        optional = {"weight": self.weight, "mask": self.mask}
        keywords = {name: array.astype(np.float64) for name, array in optional.items() if array is not None}
        return self.info.reference(*inputs, **keywords, **self._get_case_options())

    def compute_expected(self, grad_output: Array | None = None) -> Expected:
        """The reference's results as plain arrays. `grad_output` is all ones by default."""
        reference = self.compute_reference()
        value = TermSum.wrap(reference.value).value
        gradients = reference.vjp(np.ones(value.shape) if grad_output is None else grad_output)
        return Expected(value, tuple(None if x is None else TermSum.wrap(x).value for x in gradients))

    def generate_grad_output(self, shape: Shape) -> Array:
        """A random output gradient, which exposes errors that one of all ones hides."""
        values = self._generator.uniform(0.5, 2, shape) * self._generator.choice([-1, 1], shape)
        return np.asarray(values).astype(self.result_dtype)
