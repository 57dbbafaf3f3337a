"""Seeded random graphs of layout ops, reductions and elementwise ops, to test combinations that no loss has."""

import random
from math import prod

from kernel_graphs import create_value_graph

from mindspore_losses._compiler import functions as F
from mindspore_losses._compiler.shapes import can_broadcast_to

_SIZES = (1, 2, 3, 5, 8, 10, 17, 33, 70, 300, 1100)
_MAX_ELEMENT_COUNT = 60_000


def _choose_broadcast_shape(generator, shape):
    return tuple(size if generator.random() < 0.6 else 1 for size in shape)[generator.randrange(2) :]


def _apply_random_op(generator, nodes):
    x = generator.choice(nodes[-3:])
    axis = -generator.randint(1, len(x.shape))
    size = x.shape[axis]
    match generator.randrange(13):
        case 0:
            axes = tuple(index for index in range(-len(x.shape), 0) if generator.random() < 0.4) or (axis,)
            return generator.choice([F.reduce_mean, F.reduce_max])(x, axes)
        case 1:
            return F.exp(x - F.reduce_max(x, (axis,)))
        case 2:
            start = generator.randrange(size)
            return F.slice_axis(x, axis, start, generator.randint(1, size - start))
        case 3:
            return F.pad_axis(x, axis, generator.randrange(3), generator.randrange(3))
        case 4:
            return F.correlate(x, axis, (0.5, 0.25, 0.125), generator.randrange(size < 3, 3))
        case 5:
            return F.reshape(x, generator.choice([x.shape[::-1], (*x.shape, 1), (x.size,), (size, 1, x.size // size)]))
        case 6:
            return F.broadcast_to(F.reduce_mean(x, (axis,)), x.shape)
        case 7:
            return F.sigmoid(x) * F.create_input(f"y{len(nodes)}", _choose_broadcast_shape(generator, x.shape), x.dtype)
        case 8:
            return F.transpose(x, generator.sample(range(len(x.shape)), len(x.shape)))
        case 9:
            return F.join([F.atan(x), F.slice_axis(x, axis, 0, generator.randint(1, size)), -x], axis)
        case 10:
            first, second = (F.slice_axis(x, axis, generator.randrange(size), 1) for _ in range(2))
            return F.pad_axis(first * second, axis, 0, 1) + F.pad_axis(first, axis, 1, 0)
    y = generator.choice([node for node in nodes if can_broadcast_to(node.shape, x.shape)])
    return generator.choice([x * y, x + 0.5 * y, F.maximum(x, -y)])


def create_random_graph(seed):
    generator, shape = random.Random(seed), (_MAX_ELEMENT_COUNT + 1,)
    while prod(shape) > _MAX_ELEMENT_COUNT:
        shape = tuple(generator.choices(_SIZES, k=generator.randint(1, 4)))
    nodes = [F.create_input("x", shape, generator.choice(["float32", "float64"]))]
    for _ in range(generator.randint(2, 9)):
        nodes.append(_apply_random_op(generator, nodes))
    return create_value_graph(nodes[-1], F.reduce_mean(abs(generator.choice(nodes)), None), generator.choice(nodes))
