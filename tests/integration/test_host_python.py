"""Graphs that also hold Python code, which MindSpore compiles again at run time. A failure aborts the process."""

import pytest
from helpers import get_python_output, run_python

from mindspore_losses._compat.probe import VERSION

pytestmark = [pytest.mark.slow, pytest.mark.cpu_backend]

PROGRAMS = """
import mindspore as ms, numpy as np
import mindspore_losses
from mindspore import Tensor, nn

class Net(nn.Cell):
    def __init__(self, loss):
        super().__init__()
        self.dense, self.loss, self.count = nn.Dense(4, 3, weight_init="ones", bias_init="zeros"), loss, 0

class Counter(Net):
    def construct(self, x, y):
        self.count += 1
        return self.loss(self.dense(x), y)

class Features(Net):
    def construct(self, x, y):
        output = self.dense(x)
        self.features = output
        return self.loss(output, y)

class Metric(Net):
    def construct(self, x, y):
        return self.loss(self.dense(x), y) + Tensor(np.mean(x.asnumpy()), ms.float32)

def train(net, kind):
    optimizer = nn.SGD(net.trainable_params(), 0.1)
    if kind == "jit":
        compute_gradients = ms.value_and_grad(net, None, optimizer.parameters)
        @ms.jit
        def step(x, y):
            value, gradients = compute_gradients(x, y)
            optimizer(gradients)
            return value
    else:
        step = nn.TrainOneStepCell(net, optimizer)
    if kind == "dynamic":
        step.set_inputs(Tensor(shape=[None, 4], dtype=ms.float32), Tensor(shape=[None, 3], dtype=ms.float32))
    random = np.random.default_rng(0)
    batches = [[Tensor(random.random((rows, size), np.float32)) for size in (4, 3)] for rows in (5, 5, 5)]
    return [float(step(*batch)) for batch in batches] + net.dense.weight.asnumpy().ravel().tolist()

ms.set_context(mode=ms.GRAPH_MODE)
assert mindspore_losses.explain(mindspore_losses.L1Loss(), Tensor([1.0]), Tensor([0.0])).backend == "cpu"
for net_class in (Counter, Features, Metric):
    for kind in ("cell", "jit", "dynamic"):
        actual, expected = (train(net_class(module.L1Loss()), kind) for module in (mindspore_losses, nn))
        np.testing.assert_allclose(actual, expected, rtol=1e-5)
print("finished")
"""


def test_graph_with_python_gives_the_builtin_result(tmp_path):
    (tmp_path / "programs.py").write_text(PROGRAMS)
    assert "finished" in get_python_output(tmp_path / "programs.py")


TRAINING_SCRIPT = """
import mindspore as ms
from mindspore import nn

class Net(nn.Cell):
    def __init__(self):
        super().__init__()
        self.dense, self.loss, self.count = nn.Dense(3, 1, "zeros", "zeros"), nn.L1Loss(), 0

    def construct(self, x, y):
        self.count += 1
        return self.loss(self.dense(x), y)

ms.set_context(mode=ms.GRAPH_MODE)
net = Net()
step = nn.TrainOneStepCell(net, nn.SGD(net.trainable_params(), 0.25))
print(type(net.loss).__module__, [float(step(ms.ops.ones((8, 3)), ms.ops.full((8, 1), 9.0))) for _ in range(3)])
"""


def test_run_command_trains_a_script_with_an_attribute_write(tmp_path):
    (tmp_path / "train.py").write_text(TRAINING_SCRIPT)
    output = get_python_output("-m", "mindspore_losses", "run", tmp_path / "train.py")
    assert "mindspore_losses.regression [9.0, 8.0, 7.0]" in output


DYNAMIC_PRELUDE = """
import _thread, gc, time
import mindspore as ms, numpy as np
from mindspore_losses import MSELoss
from mindspore_losses._backends.aot import resolver
from mindspore_losses._backends.cpu.program import CpuProgram

class Step(ms.nn.Cell):
    def __init__(self):
        super().__init__()
        self.step = ms.value_and_grad(MSELoss("sum"))

    def construct(self, x, y):
        return self.step(x, y)

def check_size(size):
    value, gradient = step(ms.Tensor(np.ones(size, np.float32)), ms.Tensor(np.zeros(size, np.float32)))
    assert float(value) == size and gradient.asnumpy().tolist() == [2] * size

ms.set_context(mode=ms.GRAPH_MODE)
step = Step()
step.set_inputs(*[ms.Tensor(shape=[None], dtype=ms.float32)] * 2)
check_size(3)
"""
INTERRUPTION = """
create_program = CpuProgram.__init__

def interrupt_once(program, graph):
    CpuProgram.__init__ = create_program
    # Not a real SIGINT: while a graph runs, MindSpore's own handler turns that into SIGTERM.
    _thread.interrupt_main()
    time.sleep(0.2)
    create_program(program, graph)

CpuProgram.__init__ = interrupt_once
try:
    check_size(4)
    time.sleep(1)
except KeyboardInterrupt:
    print("interrupted")
check_size(4)
check_size(5)
"""
MANY_SHAPES = """
resolver.MAX_CACHED_SHAPE_COUNT = 8
for size in [*range(2, 60), 2, 3]:
    check_size(size)
gc.collect()
print("programs:", sum(type(x) is CpuProgram for x in gc.get_objects()))
# A launch whose shapes were forgotten after their inference plans them again.
resolver.Resolver.infer_shapes = lambda self, *addresses, infer=resolver.Resolver.infer_shapes: [
    infer(self, *addresses), self.entries.clear()
][0]
check_size(70)
"""
needs_dynamic_kernels = pytest.mark.skipif(VERSION < (2, 10), reason="needs several outputs with inferred shapes")


@needs_dynamic_kernels
def test_keyboard_interrupt_while_a_new_shape_is_planned(tmp_path):
    (tmp_path / "script.py").write_text(DYNAMIC_PRELUDE + INTERRUPTION)
    result = run_python(tmp_path / "script.py")
    assert (result.returncode, result.stdout.split()) == (0, ["interrupted"]), result.stderr


@needs_dynamic_kernels
def test_programs_of_old_shapes_are_freed(tmp_path):
    (tmp_path / "script.py").write_text(DYNAMIC_PRELUDE + MANY_SHAPES)
    assert "programs: 8\n" in get_python_output(tmp_path / "script.py")


GRAPH_LIFETIME = """
from mindspore_losses._backends.aot.resolver import Resolver

def count_resolvers():
    gc.collect()
    return sum(type(x) is Resolver for x in gc.get_objects())

counts = []
for size in range(4, 10):
    step = Step()
    check_size(size)
    counts.append(count_resolvers())
    check_size(size)
print("growth:", counts[-1] - counts[1])
"""


@needs_dynamic_kernels
def test_programs_live_as_long_as_their_graph(tmp_path):
    (tmp_path / "script.py").write_text(DYNAMIC_PRELUDE + GRAPH_LIFETIME)
    assert "growth: 0\n" in get_python_output(tmp_path / "script.py")
