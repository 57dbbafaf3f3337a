"""Writes a graph of calls as a straight-line Python function, which runs in eager mode and compiles in graph mode.

MindSpore would take seconds to unroll a loop over the same calls.
"""

import linecache
import threading
from collections.abc import Callable, Sequence
from functools import cache
from itertools import count
from typing import Any

from .._compiler.ir import Node, Op, sort_topologically
from . import generated_source

CompiledFunction = Callable[..., Any]

_RESULT_OPS = (Op.CALL, Op.GET_ITEM)
_serial_numbers = count()
# The source of every function. It names no shape, so it stops growing.
_source_lines: list[str] = []
_lock = threading.Lock()


@cache
def _compile_factory(source: str) -> Callable[..., CompiledFunction]:
    scope: dict[str, Any] = {"__name__": generated_source.__name__}
    with _lock:
        exec(compile("\n" * len(_source_lines) + source, generated_source.__file__, "exec"), scope)
        _source_lines.extend(source.splitlines(keepends=True))
    return scope["create_closure"]


def define_function(arguments: list[str], body: list[str], closure: dict[str, Any]) -> CompiledFunction:
    """A function from the source of its parameters and statements, which may read the names in `closure`."""
    # MindSpore looks a global up in the function's real module, so the ops and constants go in a closure.
    source = f"def create_closure({', '.join(closure)}):\n    def compute_loss({', '.join(arguments)}):\n"
    source += "".join(f"        {statement}\n" for statement in body) + "    return compute_loss\n"
    function = _compile_factory(source)(**closure)
    function.__name__ = f"compute_loss_{next(_serial_numbers)}"
    # MindSpore's compiler reads a function's source from here.
    linecache.cache[generated_source.__file__] = (0, None, _source_lines, generated_source.__file__)
    return function


def generate_function(
    parameters: Sequence[Node | None], results: Node | Sequence[Node], *, frees_values: bool = False
) -> CompiledFunction:
    """A function with one argument for each of `parameters`, which gives one result or a tuple.

    With `frees_values`, which is for eager mode only, each intermediate tensor is released after its last use.
    """
    outputs = [results] if isinstance(results, Node) else results
    arguments = [f"input_{index}" for index in range(len(parameters))]
    names = dict(zip(parameters, arguments, strict=True))
    order = sort_topologically(outputs)
    last_users = {
        x: node for node in order for x in node.inputs if frees_values and x.op in _RESULT_OPS and x not in outputs
    }
    closure: dict[str, Any] = {}
    body = []
    for index, node in enumerate(order):
        if node.op is Op.LITERAL:
            names[node] = f"constant_{index}"
            closure[names[node]] = node.attributes
        elif node.op is not Op.INPUT:
            names[node] = f"value_{index}"
            if node.op is Op.GET_ITEM:
                body.append(f"{names[node]} = {names[node.inputs[0]]}[{node.attributes}]")
            else:
                closure[f"op_{index}"] = node.attributes
                body.append(f"{names[node]} = op_{index}({', '.join(names[x] for x in node.inputs)})")
            body += [f"del {names[x]}" for x in dict.fromkeys(node.inputs) if last_users.get(x) is node]
    returned = names[results] if isinstance(results, Node) else f"({''.join(f'{names[x]}, ' for x in outputs)})"
    return define_function(arguments, [*body, f"return {returned}"], closure)
