"""A loss is described once, in its class's docstring, where a line `{name}` stands for a shared passage."""

import ast
import inspect
import re
import textwrap
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar

_Documented = TypeVar("_Documented")

_PASSAGES = {
    "reduction": "reduction: 'mean', 'sum' or 'none'.",
    "common_options": """\
across_ranks: In data-parallel training, take the mean's denominator over all ranks.
{dtype}""",
    "dtype": "dtype: The result's float dtype. By default it follows from the inputs.",
    "regression_options": """\
axis: An int or a tuple of the axes to reduce. By default all are reduced.
{common_options}""",
    "weight_and_mask": """\
weight: Optional weights that broadcast to S. 'mean' divides by their sum.
mask: An optional tensor that broadcasts to S. Elements where it is 0 have no effect.""",
    "regression_inputs": """\
logits, labels: Tensors whose shapes broadcast to a shape S.
{weight_and_mask}""",
    "errors": """\
Raises:
    TypeError: An input is not a Tensor or has an unsupported dtype, or an option has the wrong type.
    ValueError: The shapes do not match, or an option is out of range.""",
    "regression_result": """\
Returns:
    A scalar, or with 'none' a tensor of shape S. With `axis`, the shape is S without those axes.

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
    "sample_weight": "sample_weight: Optional weights of shape P, for each term and its share of the denominator.",
    "softcap": "softcap: If given, the logits first become softcap · tanh(logits / softcap).",
    "z_loss": "z_loss: Each position adds z_loss · logsumexp(logits)² to its term.",
    "linear_layer": """\
With 'mean' and 'sum' the forward pass also computes the gradients. On an accelerator, 16-bit inputs are multiplied
in their own dtype. In a graph there, `set_train(False)` skips the gradients in the forward pass.""",
    "linear_inputs": """\
hidden: Shape (…, H). P is this shape without its last axis.
weight: Shape (V, H), as in `nn.Dense`.""",
    "vocab_group": """\
vocab_group: The name of a communication group over which the V rows are split, in rank order and in equal parts.
    Every rank passes the same tokens with global labels, and gets the loss and the hidden states' whole gradient.""",
    "log_prob_options": """\
temperature: A positive divisor of the logits, applied after `softcap`.
{softcap}
ignore_index: A class index for which both results are 0.""",
    "log_prob_result": """\
Returns:
    The tuple (log_probs, entropy). Both have shape P and are differentiable.

{class_errors}""",
    "distillation_options": """\
temperature: A positive divisor of both logits.
beta: With 0, D is KL(T‖S), and with 1 KL(S‖T). Between them, D is beta · KL(T‖M) + (1 − beta) · KL(S‖M),
    where M = beta · T + (1 − beta) · S.""",
    "distillation_result": """\
Returns:
    A scalar, or with 'none' a tensor of shape P. The mean is over the kept positions, and 0 if there is none.

{errors}""",
    "class_result": """\
Returns:
    A scalar, or with 'none' a tensor of shape P. The mean is 0 if every position is ignored.

{class_errors}""",
    "class_errors": """\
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


def _get_signatures(form: Any) -> dict[str, inspect.Signature]:
    """The signatures of a class or a function, by the heading of the section that describes their parameters."""
    if not isinstance(form, type):
        return {"Args": inspect.signature(form)}
    methods = {"Args": "__init__", "Inputs": "construct"}
    return {heading: inspect.signature(partial(getattr(form, name), None)) for heading, name in methods.items()}


def _translate_call(statement: str, source: type, form: Any, new_names: dict[str, str]) -> str:
    """Replace `source(options)(inputs)` in a statement with the equal call of `form`."""
    tree = ast.parse(statement)
    for call in ast.walk(tree):
        match call:
            case ast.Call(func=ast.Call(func=ast.Name(id=source.__name__)) as constructor):
                pass
            case _:
                continue
        values, defaults = dict[str, Any](), dict[str, Any]()
        for node, signature in zip((constructor, call), _get_signatures(source).values(), strict=True):
            bound = signature.bind(*node.args, **{str(x.arg): x.value for x in node.keywords})
            values |= {new_names.get(name, name): value for name, value in bound.arguments.items()}
            defaults |= {name: x.default for name, x in signature.parameters.items()}
        nodes = (constructor, call) if isinstance(form, type) else (call,)
        nodes[0].func = ast.Name(form.__name__)
        for node, signature in zip(nodes, _get_signatures(form).values(), strict=True):
            node.args, node.keywords = [], []
            for name, parameter in signature.parameters.items():
                if parameter.default is parameter.empty:
                    node.args.append(values[name])
                elif name in values or defaults.get(name, parameter.default) != parameter.default:
                    node.keywords.append(ast.keyword(name, values.get(name, ast.Constant(defaults[name]))))
    return ast.unparse(tree)


def _derive_blocks(source: type, form: Any) -> Iterator[str]:
    signatures, source_signatures = _get_signatures(form), _get_signatures(source)
    inputs = [name for name, x in source_signatures["Inputs"].parameters.items() if x.default is x.empty]
    new_names = dict(zip(inputs, signatures.get("Inputs", signatures["Args"]).parameters, strict=False))
    missing_names = {name for x in source_signatures.values() for name in x.parameters}.difference(
        inputs, *(x.parameters for x in signatures.values())
    ) | (set() if isinstance(form, type) else {"set_train"})

    def rename_inputs(text: str, pattern: str = r"\w+") -> str:
        return re.sub(pattern, lambda match: new_names.get(match[0], match[0]), text)

    def translate_prose(text: str) -> str:
        sentences = re.split(r"(?<=\.)(?=\s+[A-Z`'])", text)
        kept_sentences = [x for x in sentences[1:] if missing_names.isdisjoint(re.findall(r"`(\w+)", x))]
        return rename_inputs("".join([sentences[0], *kept_sentences]), r"(?<=`)\w+(?=`)")

    entries: dict[str, str] = {}
    own_blocks = inspect.cleandoc(_expand_passages(form.__doc__ or "")).split("\n\n")[1:]
    for block in (*own_blocks, *inspect.cleandoc(source.__doc__ or "").split("\n\n")):
        heading, _, body = block.partition(":\n")
        if heading in source_signatures:
            for names, text in re.findall(r"^    (\w[\w, ]*):(.*(?:\n     .*)*)", body, re.MULTILINE):
                group = tuple(x for x in rename_inputs(names).split(", ") if x not in missing_names)
                entries |= dict.fromkeys(group, f"    {', '.join(group)}:{translate_prose(text)}")
            for title, signature in signatures.items() if heading == "Inputs" else ():
                yield "\n".join([f"{title}:", *dict.fromkeys(entries[name] for name in signature.parameters)])
        elif heading == "Example":
            pattern = rf"(?<=>>> ).*\b{source.__name__}\(.*"
            yield re.sub(pattern, lambda match: _translate_call(match[0], source, form, new_names), block)
        else:
            yield rename_inputs(block) if block.startswith(" ") else translate_prose(block)


def derive_docstring(source: type) -> Callable[[_Documented], _Documented]:
    """Describe another form of the loss class `source`: its function, or its class or function in `mint`.

    The description takes the form's names for the required inputs. It leaves out each parameter that the form lacks,
    and each further sentence that names one in backticks. The form's own `Args` describe the parameters that it adds.
    """

    def set_docstring(form: _Documented) -> _Documented:
        form.__doc__ = "\n\n".join(_derive_blocks(source, form))
        return form

    return set_docstring
