"""Reshapes between the user's shapes and (samples, classes, positions), and the rules for class labels."""

from math import prod

from .._compiler import functions as F
from .._compiler.dtypes import INTEGER_DTYPES
from .._compiler.ir import CLASS_AXIS, Node, Op
from .._compiler.shapes import DYNAMIC_DIM, DYNAMIC_RANK, Shape, is_static, may_equal
from . import inputs


def get_input_name(x: Node) -> str:
    """The name of an input in the user's call. `to_float` may have cast the input."""
    return str(x.attributes) if x.op is Op.INPUT else get_input_name(x.inputs[0])


def count_classes(table: Node) -> Node:
    if table.shape[CLASS_AXIS] == DYNAMIC_DIM:
        return F.reduce_sum(F.broadcast_like(F.create_constant(1, table.dtype), table), (CLASS_AXIS,))
    return F.create_constant(table.shape[CLASS_AXIS], table.dtype)


def promote_indices(labels: Node, ignore_index: int | Node | None) -> Node:
    if labels.dtype not in INTEGER_DTYPES:
        raise TypeError(f"class indices must be integers, but '{get_input_name(labels)}' is {labels.dtype}.")
    is_large = isinstance(ignore_index, int) and abs(ignore_index) >= 2**31
    fits_int32 = labels.dtype not in ("uint32", "int64", "uint64") and not is_large
    return inputs.promote(labels, "int32" if fits_int32 else "int64")


def exclude_ignored(indices: Node, ignore_index: int | Node | None, valid_mask: Node | None = None) -> Node | None:
    """`valid_mask` without the positions whose label is `ignore_index`. The mean of no label stays NaN."""
    if ignore_index is None or 0 in indices.shape:
        return valid_mask
    is_kept = F.not_equal(
        indices, F.cast(ignore_index, indices.dtype) if isinstance(ignore_index, Node) else ignore_index
    )
    return is_kept if valid_mask is None else is_kept & valid_mask


def format_range_error(labels: Node, class_count: int, ignore_index: int | Node | None) -> str:
    """The error text of a GATHER at `labels`."""
    limit = "the class count" if class_count == DYNAMIC_DIM else class_count
    value = f"={ignore_index}" if isinstance(ignore_index, int) else ""
    alternative = "" if ignore_index is None else f" or equal ignore_index{value}"
    return f"'{get_input_name(labels)}' must be in [0, {limit}){alternative}, but got %lld."


class ClassLayout:
    """The shape of logits of any rank, split at the class axis."""

    def __init__(self, logits: Node, class_axis: int) -> None:
        self._logits, shape = logits, logits.shape
        self._axis, self.position_shape, self.class_count = class_axis, DYNAMIC_RANK, DYNAMIC_DIM
        self._sample_count = self._position_count = DYNAMIC_DIM
        if shape == DYNAMIC_RANK:
            return
        axis = 0 if len(shape) == 1 and class_axis == 1 else class_axis
        if not -len(shape) <= axis < len(shape) or shape[axis] == 0:
            raise ValueError(
                f"'{get_input_name(logits)}' must have at least one class along class_axis={class_axis}, "
                f"but has shape {shape}."
            )
        self._axis = axis = axis % len(shape)
        self.position_shape, self.class_count = shape[:axis] + shape[axis + 1 :], shape[axis]
        self._sample_count, self._position_count = (
            prod(part) if is_static(part) else DYNAMIC_DIM for part in (shape[:axis], shape[axis + 1 :])
        )

    def reshape_classes(self, x: Node) -> Node:
        """From the logits' shape to (samples, classes, positions)."""
        shape = (self._sample_count, self.class_count, self._position_count)
        if is_static(shape):
            return F.reshape(x, shape)
        if self._axis == -1 or self._position_count != DYNAMIC_DIM:
            position_count = 1 if self._axis == -1 else self._position_count
            return F.reshape_like(x, self._logits, -1, (self._axis, self._axis + 1 or None), position_count)
        if self._axis != 1:
            # A reshape infers only one dimension.
            x = F.reshape_like(x, self._logits, -1, (self._axis, None))
        return F.reshape_like(x, x, (0, 1), (1, 2), -1)

    def reshape_positions(self, x: Node) -> Node:
        """From one element for each position to (samples, 1, positions)."""
        return F.reshape_like(x, self.reshape_classes(self._logits), (0, 1), 1, (2, 3))

    def restore_positions(self, x: Node) -> Node:
        """From (samples, 1, positions) to the logits' shape without the class axis."""
        trailing = () if self._axis == -1 else ((self._axis + 1, None),)
        return F.reshape_like(x, self._logits, (None, self._axis), *trailing)

    def has_position_shape(self, shape: Shape) -> bool:
        """Whether `shape` has one element for each position. It may keep the class axis, with size 1."""
        if self._axis == 1 and len(self._logits.shape) > 2 and is_static(shape + self.position_shape):
            # The built-in flattens the positions of each sample, so it accepts labels that are flat already.
            is_flattened = len(shape) <= 2 or len(self._logits.shape) != 4
            if is_flattened and prod(shape) == prod(self.position_shape):
                return True
        with_class_axis = (*self.position_shape[: self._axis], 1, *self.position_shape[self._axis :])
        return may_equal(shape, self.position_shape) or may_equal(shape, with_class_axis)

    def convert_indices(self, labels: Node, ignore_index: int | Node | None) -> Node:
        indices = promote_indices(labels, ignore_index)
        if not self.has_position_shape(labels.shape):
            raise self.create_shape_error(labels, "class indices", self.position_shape)
        return self.reshape_positions(indices)

    def convert_mask(self, mask: Node | None) -> Node | None:
        """The bool mask of the kept positions, with the shape (samples, 1, positions)."""
        if mask is None:
            return None
        rank = len(self._logits.shape)
        has_class_axis = DYNAMIC_RANK not in (mask.shape, self._logits.shape) and len(mask.shape) == rank
        if has_class_axis and mask.shape[self._axis] == 1:
            mask = F.squeeze(mask, (self._axis - rank,))
        valid_mask = inputs.convert_mask(mask, self.position_shape)
        assert valid_mask is not None
        table = self.reshape_classes(inputs.promote(self._logits, inputs.get_compute_dtype(self._logits)))
        positions = self.restore_positions(F.reduce_max(F.stop_gradient(table), (CLASS_AXIS,)))
        return self.reshape_positions(F.broadcast_like(valid_mask, positions))

    def convert_class_weight(self, weight: Node | None, dtype: str) -> Node | None:
        if weight is None:
            return None
        if not may_equal(weight.shape, (self.class_count,)):
            raise self.create_shape_error(weight, "class weights", (self.class_count,))
        return F.reshape(inputs.promote(weight, dtype), (1, weight.size if is_static(weight.shape) else DYNAMIC_DIM, 1))

    def create_shape_error(self, x: Node, meaning: str, expected_shape: Shape) -> ValueError:
        return ValueError(
            f"with '{get_input_name(self._logits)}' of shape {self._logits.shape}, the {x.dtype} '{get_input_name(x)}' "
            f"holds {meaning} and must have shape {expected_shape}, but has shape {x.shape}."
        )
