"""The text form of a graph."""

from typing import Any

from .ir import Graph, Op, sort_topologically


def _format_attribute(value: Any) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(_format_attribute, value))})"
    return str(
        getattr(value, "__name__", None) or getattr(value, "name", type(value).__name__) if callable(value) else value
    )


def format_graph(graph: Graph) -> str:
    names = {node: f"%{node.attributes}" for node in graph.inputs}
    lines = [f"graph({', '.join(f'{names[x]}: {x.dtype}{list(x.shape)}' for x in graph.inputs)}):"]
    for node in sort_topologically(graph.outputs):
        if node.op in (Op.CONSTANT, Op.LITERAL):
            names[node] = _format_attribute(node.attributes)
        elif node not in names:
            names[node] = f"%{len(lines) - 1}"
            attributes = "" if node.attributes is None else f"[{_format_attribute(node.attributes)}]"
            expression = f"{node.op.name.lower()}{attributes}({', '.join(names[x] for x in node.inputs)})"
            lines.append(f"  {names[node]}: {node.dtype}{list(node.shape)} = {expression}")
    return "\n".join([*lines, f"  return {', '.join(names[x] for x in graph.outputs)}"])
