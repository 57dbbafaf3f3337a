"""The docstring passages that several losses share. A line `{name}` in a docstring is replaced by one of them."""

import re
import textwrap
from typing import TypeVar

_Documented = TypeVar("_Documented")

_PASSAGES = {
    "reduction": "reduction: 'mean', 'sum' or 'none'.",
    "common_options": """\
across_ranks: In data-parallel training, take the mean's denominator over all ranks.
dtype: The result's float dtype. By default it follows from the inputs.""",
    "regression_options": """\
axis: An int or a tuple of the axes to reduce. By default all are reduced.
{common_options}""",
    "weight_and_mask": """\
weight: Optional weights that broadcast to S. 'mean' divides by their sum.
mask: An optional tensor that broadcasts to S. Elements where it is 0 have no effect.""",
    "regression_inputs": """\
logits, labels: Tensors whose shapes broadcast to a shape S.
{weight_and_mask}""",
    "regression_arguments": """\
input, target: Tensors whose shapes broadcast to a shape S.
{weight_and_mask}""",
    "errors": """\
Raises:
    TypeError: An input is not a Tensor or has an unsupported dtype, or an option has the wrong type.
    ValueError: The shapes do not match, or an option is out of range.""",
    "regression_result": """\
Returns:
    A scalar. With 'none' the shape is S, and with `axis` it is S without those axes.

{errors}""",
    "elementwise_result": """\
Returns:
    A scalar, or with 'none' a tensor of shape S.

{errors}""",
    "class_options": """\
weight: Optional class weights of shape (C,). With class indices, 'mean' divides by the sum of the labels' weights.
ignore_index: A class index whose positions are left out.
{reduction}""",
    "label_smoothing": "label_smoothing: The fraction of each label, in [0, 1], that is spread over all classes.",
    "class_axis": "class_axis: The axis of the classes. -1 takes (batch, time, vocabulary) without a copy.",
    "position_mask": "mask: An optional tensor that broadcasts to P. Positions where it is 0 are ignored.",
    "class_result": """\
Returns:
    A scalar, or with 'none' a tensor of shape P. The mean is 0 if every position is ignored.

Raises:
    TypeError: An input is not a Tensor or has an unsupported dtype, or an option has the wrong type.
    ValueError: The shapes do not match, or an option or a class index is out of range.""",
}


def _expand_passages(text: str) -> str:
    def expand_match(match: re.Match[str]) -> str:
        return textwrap.indent(_expand_passages(_PASSAGES[match[2]]), match[1])

    return re.sub(r"^( *)\{(\w+)\}$", expand_match, text, flags=re.MULTILINE)


def expand_docstring(documented: _Documented) -> _Documented:
    documented.__doc__ = documented.__doc__ and _expand_passages(documented.__doc__)
    return documented
