"""Writes docs/api.md from the docstrings of the public classes and functions: `python docs/generate_api.py`."""

import inspect
import re
import textwrap
from pathlib import Path

import mindspore_losses as losses

PAGE_PATH = Path(__file__).with_name("api.md")
MODULES = (losses, losses.functional, losses.mint.nn, losses.mint.nn.functional)
INTRODUCTION = """\
# API reference

<!-- Generated from the docstrings by docs/generate_api.py. Do not edit. -->

Every loss class is an `nn.LossBase`. ℓ is the loss of one element, before the reduction. To pick a loss, see
[Choosing a loss](choosing-a-loss.md); for the rules on `weight`, `mask` and `axis`, see
[Weights, masks and axes](weights-and-masks.md).

Without `dtype`, the result has the wider float dtype of the inputs. A float with an integer or a bool gives the float's
dtype. Two integers, or float16 with bfloat16, give float32. Each gradient has the shape and dtype of its input.
"""
COMMANDS = """\
## Commands

`python -m mindspore_losses` is the same as `mindspore-losses`, and `--help` lists each command's options.

| Command | Purpose | Exit status |
|---|---|---|
| `bench` | [times losses](performance.md) beside the built-in ones | 1 for a wrong result, 2 for an invalid option or a missing device |
| `check` | [compares every loss](backends.md) with float64 references | the same |
| `run SCRIPT ARGS…`, `run -m MODULE ARGS…` | [runs a program](migration.md#or-change-nothing) under `patch()` | the program's; 2 if it is not found |

The environment variable `MINDSPORE_LOSSES_FUSED=0` selects the portable composed graph on every device.
"""  # noqa: E501


def get_public_objects(module):
    return {name: getattr(module, name) for name in sorted(module.__all__) if callable(getattr(module, name))}


def get_title(module, name):
    return f"{module.__name__}.{name}".removeprefix("mindspore_losses.")


def format_parameters(function):
    signature = inspect.signature(function)
    parameters = [x.replace(annotation=x.empty) for x in signature.parameters.values() if x.name != "self"]
    return str(inspect.Signature(parameters))


def format_signature(name, value):
    if not inspect.isclass(value):
        return name + format_parameters(value)
    if not hasattr(value, "construct"):
        return f"class {name}({value.__base__.__name__})"
    return f"loss = {name}{format_parameters(value.__init__)}\nloss{format_parameters(value.construct)}"


def format_block(block):
    """Convert one paragraph of a docstring to Markdown."""
    heading, _, body = block.partition(":\n")
    body = textwrap.dedent(body)
    if heading == "Example":
        return f"```pycon\n{body}\n```"
    if heading == "Returns":
        return f"**Returns:** {body}"
    if heading in ("Args", "Inputs", "Raises"):
        items = [" ".join(item.split()).partition(": ") for item in re.split(r"\n(?=\S)", body)]
        return f"**{heading}:**\n\n" + "\n".join(f"- `{names}`: {text}" for names, _, text in items)
    return f"```text\n{textwrap.dedent(block)}\n```" if block.startswith(" ") else block


def format_index_row(module):
    titles = {name: get_title(module, name) for name in get_public_objects(module)}
    links = [f"[`{name}`](#{title.lower().replace('.', '')})" for name, title in titles.items()]
    return f"| `{module.__name__}` | {', '.join(links)} |"


def generate_page():
    parts = [INTRODUCTION.strip(), "\n".join(["| Module | Names |", "|---|---|", *map(format_index_row, MODULES)])]
    for module in MODULES:
        parts.append(f"## {module.__name__}")
        for name, value in get_public_objects(module).items():
            parts += [f"### {get_title(module, name)}", f"```py\n{format_signature(name, value)}\n```"]
            parts += map(format_block, inspect.getdoc(value).split("\n\n"))
    return "\n\n".join([*parts, COMMANDS])


if __name__ == "__main__":
    PAGE_PATH.write_text(generate_page(), encoding="utf-8")
