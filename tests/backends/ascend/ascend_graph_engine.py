"""Finds the ops that MindSpore cannot convert for GE, in a process that runs on the CANN stubs.

The stubs crash once a whole graph has been converted. So each graph gets one more op, which Ascend lacks. MindSpore
then visits every node, logs the ops that it could not convert, and raises an error that leaves the process usable.
"""

import os
import re
import tempfile

import mindspore as ms
import numpy as np

SENTINEL_OP = "BesselK1"


class WithSentinel(ms.nn.Cell):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def construct(self, x, *inputs):
        return self.function(*inputs), ms.ops.bessel_k1(x)


def find_unconverted_ops(compile_graph, *inputs):
    """Call `compile_graph`, which has the arguments of `WithSentinel`. None if the back end was not GE."""
    with tempfile.TemporaryFile("w+") as log:
        error_descriptor = os.dup(2)
        os.dup2(log.fileno(), 2)
        try:
            compile_graph(ms.Tensor(np.ones(2, np.float32)), *inputs)
        except (RuntimeError, TypeError) as error:
            log.seek(0)
            if match := re.search(f"Unsupported op type list: (.*{SENTINEL_OP}.*)", log.read()):
                return sorted(set(match[1].split(", ")) - {SENTINEL_OP})
            if SENTINEL_OP not in str(error):
                raise
        finally:
            os.dup2(error_descriptor, 2)
            os.close(error_descriptor)
    return None


def convert_for_ge(cell, inputs):
    unconverted = find_unconverted_ops(WithSentinel(cell).compile, *inputs)
    assert unconverted is not None, "the back end was not GE"
    return {"error": f"GE cannot convert {', '.join(unconverted)}"} if unconverted else {}
