"""What a graph cannot tell of its parameters: the compiler rejects `Parameter.requires_grad`."""

import gc

from mindspore import Parameter


def has_trainable_parameter(shape: tuple[int, ...]) -> bool:
    """Whether the process holds a trainable `Parameter` of this shape. The answer may decide only the speed."""
    return any(issubclass(type(x), Parameter) and x.requires_grad and x.shape == shape for x in gc.get_objects())
