"""Finds the ops that MindSpore cannot convert for GE, in a process that runs on the CANN stubs.

The stubs crash once a whole graph has been converted. So each graph gets one more op, which has no converter. MindSpore
then visits every node, logs the ops that it could not convert, and raises an error that leaves the process usable.
"""

import os
import re
import tempfile

import mindspore as ms
import numpy as np

SENTINEL_OP = "Log10"


class WithSentinel(ms.nn.Cell):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def construct(self, x, *inputs):
        return self.function(*inputs), ms.mint.log10(x)


def find_unconverted_ops(compile_graph, *inputs):
    """Call `compile_graph`, which has the arguments of `WithSentinel`. None if it compiled a graph without GE."""
    with tempfile.TemporaryFile("w+") as log:
        error_descriptor = os.dup(2)
        os.dup2(log.fileno(), 2)
        try:
            compile_graph(ms.Tensor(np.ones(2, np.float32)), *inputs)
        except RuntimeError:
            log.seek(0)
            match = re.search("Unsupported op type list: (.*)", log.read())
            if not match or SENTINEL_OP not in match[1]:
                raise
            return sorted(set(match[1].split(", ")) - {SENTINEL_OP})
        finally:
            os.dup2(error_descriptor, 2)
            os.close(error_descriptor)
    return None


def convert_for_ge(cell, inputs):
    unconverted = find_unconverted_ops(WithSentinel(cell).compile, *inputs)
    assert unconverted is not None, "the back end was not GE"
    return {"error": f"GE cannot convert {', '.join(unconverted)}"} if unconverted else {}
