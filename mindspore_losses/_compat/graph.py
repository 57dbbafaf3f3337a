"""Primitives that rely on undocumented behaviour of the graph compiler."""

from itertools import count

from mindspore import ops

from .probe import find_private_name

# The number by which the C++ interfaces of MindSpore name a dtype.
get_type_id = find_private_name("mindspore._c_expression", "typing.type_to_type_id")
MAKE_TUPLE = ops.Primitive("MakeTuple")
# MindSpore takes primitives with equal attributes for the same one.
_serial_numbers = count()


class GradientMarker(ops.Primitive):
    """The identity, with the gradient of a subclass's `get_bprop`. MindSpore erases it once it has differentiated it.

    A Cell with a `bprop` method would not do: it fails under `vmap` and in second derivatives.
    """

    def __init__(self) -> None:
        super().__init__("InsertGradientOf")
        self.add_prim_attr("serial_number", next(_serial_numbers))
