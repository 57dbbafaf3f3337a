"""Writes the source of a user's program from one value for each feature. The first value of each is the plainest."""

import textwrap
from typing import NamedTuple

from .loss_forms import LOSS_FORMS

# The expression of the labels from uniform values `data` of shape (N, 19), and that of the logits from `hidden`.
INPUT_KINDS = {
    "regression": ("data", "hidden"),
    "binary": ("data", "hidden"),
    "probabilities": ("data", "ops.sigmoid(hidden)"),
    "distributions": ("data / data.sum(-1, keepdims=True)", "hidden"),
    "indices": ("(data[..., 0] * 7).astype(np.int32)", "hidden"),
}
# The expression of the variable option, for the ways of passing it that a function and a class share.
OPTION_EXPRESSIONS = {
    "mutable": "option",
    "tensor": "option",
    "parameter": "self.option",
    "reassigned": "self.option",
    "derived": "{derived}",
}
OPTION_STYLES = ("keyword", "positional", "subclass", "inline", "property", *OPTION_EXPRESSIONS)
# The statement that prepares the inputs, and the arguments of the call.
INPUT_STYLES = {
    "positional": ("", "logits, labels"),
    "keyword": ("", "{0}=logits, {1}=labels"),
    "unpacked": ("", "*(logits, labels)"),
    "swapped": ("", "labels, logits"),
    "constant": ("labels = self.constant_labels", "logits, labels"),
    "parameter": ("labels = self.label_parameter", "logits, labels"),
    "strided": ("logits = ops.stack([logits, logits], -1)[..., 0]", "logits, labels"),
    "numpy_typed": ("labels = Tensor(np.array(labels.asnumpy()), labels.dtype)", "logits, labels"),
    "numpy_untyped": ("labels = Tensor.from_numpy(np.array(labels.asnumpy()))", "logits, labels"),
}
# The arguments of `jit` around the whole step, and around the network alone.
MODES = {
    "eager": (None, None),
    "graph": (None, None),
    "jit": ("", None),
    "jit_O1": ("jit_level='O1'", None),
    "jit_network": (None, ""),
    "bytecode": ("capture_mode='bytecode'", None),
    "bytecode_network": (None, "capture_mode='bytecode'"),
    "trace_network": (None, "capture_mode='trace'"),
}
# The expression of a step's results.
TRANSFORMS = {
    "value": "self.network(x, y, option)",
    "input_gradient": "ms.grad(self.compute_value)(x, y, option)",
    "weight_gradient": "ms.value_and_grad(self.compute_value, None, self.weights)(x, y, option)",
    "auxiliary": "ms.value_and_grad(self.compute_with_auxiliary, 0, self.weights, has_aux=True)(x, y, option)",
    "sens": "ops.GradOperation(sens_param=True)(self.compute_total)(x, y, option, Tensor(8.0))",
    "second_order": "ms.grad(self.compute_gradient_norm)(x, y, option)",
    "jvp": "ms.jvp(self.compute_default, (x, y), (x, ops.zeros_like(y)))",
    "vjp": "ms.vjp(self.compute_default, x, y)[1](Tensor(3.0))[0]",
    "vmap": "ms.vmap(self.compute_value, (0, None, None))(ops.stack([x, 2 * x]), y, option)",
    "recompute": "ms.value_and_grad(self.compute_value, 0, self.weights)(x, y, option)",
    "training": "self.train_step(x, y, option)",
}
AMP_LEVELS = ("none", "O1", "O2", "O3", "auto", "to_float")
SHAPES = ("static", "changing", "dynamic_size", "dynamic_rank", "data_dependent")
ROW_SELECTION = """\
rows = ops.nonzero(x[:, 0] > x[:, 0].min())[:, 0]
logits, labels = ops.gather(logits, rows, 0), ops.gather(labels, rows, 0)"""
CONTROL_FLOWS = {
    "none": "value = {call}",
    "branch": "if x.sum() > 0:\n    value = {call}\nelse:\n    value = 2 * {call}",
    "for": "value = 0\nfor factor in (1, 2):\n    logits = logits / factor\n    value = value + {call}",
    "while": (
        "value, index = {call}, ops.zeros((), ms.int32)\n"
        "while index < (x.sum() > 0).astype(ms.int32) + 1:\n    value, index = value + {call}, index + 1"
    ),
    "unused": "unused = {call}\nlogits = logits / 2\nvalue = {call}",
}
SIDE_EFFECTS = {
    "none": "",
    "counter": "self.count += 1",
    "attribute": "self.features = logits",
    "numpy_metric": "value = value + Tensor(np.mean(x.asnumpy()), ms.float32)",
    "print": "print(value)",
    "assign": "ops.assign_add(self.total, ops.stop_gradient(value).sum().astype(ms.float32))",
}


class Program(NamedTuple):
    loss: str
    options: str = "keyword"
    inputs: str = "positional"
    mode: str = "eager"
    transform: str = "value"
    amp: str = "none"
    shapes: str = "static"
    control_flow: str = "none"
    side_effect: str = "none"


FEATURES = Program(
    *map(
        tuple,
        (LOSS_FORMS, OPTION_STYLES, INPUT_STYLES, MODES, TRANSFORMS, AMP_LEVELS, SHAPES, CONTROL_FLOWS, SIDE_EFFECTS),
    )
)

TEMPLATE = """\
import mindspore as ms
import numpy as np
from mindspore import Parameter, Tensor, mint, nn, ops

CLASS_WEIGHT = Tensor(np.linspace(0.5, 2, 19), ms.float32)
OPTION_VALUES = {option_values}
{definitions}

def create_inputs(index):
    generator = np.random.default_rng(index)
    x, data = generator.normal(size=({row_count}, 19)), generator.uniform(0.05, 0.95, ({row_count}, 19))
    return Tensor(x + (-1) ** index * 0.5, ms.float32), Tensor(({labels}).astype({label_dtype}))


class Network(nn.Cell):
    def __init__(self):
        super().__init__()
        self.layer = {layer}
        self.count, self.features = 0, None
        self.total = Parameter(Tensor(0.0), requires_grad=False)
        self.constant_labels = create_inputs(0)[1]
        self.label_parameter = Parameter(create_inputs(0)[1], requires_grad=False)
{initialization}

    {network_decorator}
    def construct(self, x, y, option):
        hidden, labels = self.layer(x), y
        logits = {logits}
{body}
        return value


class Scale(nn.Cell):
    def __init__(self):
        super().__init__()
        self.scale = Parameter(CLASS_WEIGHT.copy())

    def construct(self, x):
        return x * self.scale


class Step(nn.Cell):
    def __init__(self, network):
        super().__init__(auto_prefix=False)
        self.network, self.weights = network, ms.ParameterTuple(network.trainable_params())
        self.train_step = {train_step}

    def compute_value(self, x, y, option):
        return self.network(x, y, option)

    def compute_total(self, x, y, option):
        return self.network(x, y, option).astype(ms.float32).sum()

    def compute_default(self, x, y):
        return self.compute_total(x, y, OPTION_VALUES[0])

    def compute_with_auxiliary(self, x, y, option):
        return 0.5 * self.network(x, y, option), x.sum()

    def compute_gradient_norm(self, x, y, option):
        return (ms.grad(self.compute_value)(x, y, option) * x).sum()

    {step_decorator}
    def construct(self, x, y, option):
        return {transform}


def run():
    ms.set_context(mode={mode})
    network = Network()
    step = Step({amp})
    {preparation}
    for index, value in enumerate(OPTION_VALUES):
        {update}
        yield step(*create_inputs(index), {option})
    yield network.count, network.total, network.trainable_params()
"""


def _format_loss(program):
    """The definitions, the statements of `__init__`, the call, and the statement that changes the option."""
    form, style = LOSS_FORMS[program.loss], program.options
    options, callee, definitions = dict(form.options), form.callee, form.definitions
    name = form.variable_option[0] if form.variable_option else None
    initialization, update = [], "pass"
    if style == "parameter":
        initialization.append("self.option = Parameter(Tensor(OPTION_VALUES[0]), requires_grad=False)")
        update = "network.option.set_data(Tensor(value))"
    elif style in ("reassigned", "property"):
        initialization.append("self.option = OPTION_VALUES[0]")
        update = f"network.loss.{name} = value" if form.is_class else "network.option = value"
    if style in OPTION_EXPRESSIONS and not form.is_class:
        derived = "x.shape[0] - 1" if name == "ignore_index" else "1 / x.shape[0]"
        options[name] = OPTION_EXPRESSIONS[style].format(derived=derived)
    listed = [value if style == "positional" else f"{key}={value}" for key, value in options.items()]
    arguments = INPUT_STYLES[program.inputs][1].format(*form.input_names)
    if not form.is_class:
        definitions += f"\nloss_function = {form.wrapper.format(callee)}\n"
        return definitions, initialization, f"loss_function({', '.join([arguments, *listed])})", update
    if style == "subclass":
        # It adds no factor, since amp's level O1 makes the built-in's subclass run its `construct` twice.
        definitions += (
            f"\nclass Subclass({callee}):\n    def construct(self, {', '.join(form.input_names)}):\n"
            f"        return super().construct({', '.join(form.input_names)})\n"
        )
    elif style == "property":
        definitions += (
            f"\nclass Subclass({callee}):\n"
            f"    @property\n    def {name}(self):\n        return self.stored\n"
            f"    @{name}.setter\n    def {name}(self, value):\n        self.stored = value\n"
        )
    instance = f"{'Subclass' if style in ('subclass', 'property') else callee}({', '.join(listed)})"
    if style == "inline":
        return definitions, initialization, f"{form.wrapper.format(instance)}({arguments})", update
    initialization.append(f"self.loss = {instance}")
    if style == "parameter":
        initialization += [f"del self.loss.{name}", f"self.loss.{name} = self.option"]
    initialization.append(f"self.wrapped_loss = {form.wrapper.format('self.loss')}" if form.wrapper != "{}" else "")
    return (
        definitions,
        initialization,
        f"self.{'loss' if form.wrapper == '{}' else 'wrapped_loss'}({arguments})",
        update,
    )


def _format_preparation(program):
    statements = ["network.recompute()"] if program.transform == "recompute" else []
    if program.shapes in ("dynamic_size", "dynamic_rank") and program.mode == "graph":
        shape = "None" if program.shapes == "dynamic_rank" else "(None, *x.shape[1:])"
        option = _format_option(program).replace("value", "OPTION_VALUES[0]")
        statements.append(
            f"step.set_inputs(*(Tensor(shape={shape}, dtype=x.dtype) for x in create_inputs(0)), {option})"
        )
    return "; ".join(statements)


def _format_option(program):
    return {"mutable": "ms.mutable(value)", "tensor": "Tensor(value)"}.get(program.options, "None")


def _format_decorator(program, arguments):
    if arguments is None:
        return ""
    return f"@ms.jit({', '.join(filter(None, [arguments, 'dynamic=1' * (program.shapes == 'dynamic_size')]))})"


def generate_source(program):
    """A module whose `run()` yields the results of three steps, and then the network's state."""
    form = LOSS_FORMS[program.loss]
    definitions, initialization, call, update = _format_loss(program)
    body = [
        INPUT_STYLES[program.inputs][0],
        ROW_SELECTION if program.shapes == "data_dependent" else "",
        CONTROL_FLOWS[program.control_flow].format(call=call),
        SIDE_EFFECTS[program.side_effect],
    ]
    amp = {"none": "network", "to_float": "network.to_float(ms.float16)"}
    dense = "nn.Dense(19, 19, Tensor(np.eye(19) + 0.05, ms.float32), 'zeros')"
    train_step = "nn.TrainOneStepCell(network, nn.SGD(network.trainable_params(), 0.01))"
    return TEMPLATE.format(
        option_values=form.variable_option[1] if form.variable_option else (None,) * 3,
        definitions=definitions,
        row_count=6 if program.shapes in ("static", "data_dependent") else "6 + index",
        labels=INPUT_KINDS[form.input_kind][0],
        label_dtype="np.int32" if form.input_kind == "indices" else "np.float32",
        layer="Scale()" if program.amp == "none" else dense,
        initialization=textwrap.indent("\n".join(initialization), " " * 8),
        network_decorator=_format_decorator(program, MODES[program.mode][1]),
        logits=INPUT_KINDS[form.input_kind][1],
        body=textwrap.indent("\n".join(filter(None, body)), " " * 8),
        train_step=train_step if program.transform == "training" else "None",
        step_decorator=_format_decorator(program, MODES[program.mode][0]),
        transform=TRANSFORMS[program.transform],
        mode="ms.GRAPH_MODE" if program.mode == "graph" else "ms.PYNATIVE_MODE",
        amp=amp.get(program.amp, f"ms.amp.auto_mixed_precision(network, '{program.amp}')"),
        preparation=_format_preparation(program),
        update=update,
        option=_format_option(program),
    )
