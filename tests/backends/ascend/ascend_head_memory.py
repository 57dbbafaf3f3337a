"""The peak of live bytes in a language-model head's graph on the simulated Ascend 910B, in bfloat16 at O0.

Usage: python tests/backends/ascend/ascend_head_memory.py, which prints the table of docs/language-models.md.
"""

import json
import os
import re
import sys
import tempfile
from pathlib import Path

import mindspore as ms
from ascend_costs import METADATA_OPS, NODE, count_bytes, parse_tensor_types
from ascend_simulation import Simulation
from mindspore.common.initializer import initializer

from mindspore_losses import LinearCrossEntropyLoss

# The token count, the hidden size and the class count.
SIZES = [(4096, 512, 32000), (16384, 4096, 131072)]
WHILE_LOOP_SIZES = (40960, 512, 32000)


class Head(ms.nn.Cell):
    def __init__(self, is_chunked, weight):
        super().__init__()
        self.is_chunked, self.weight, self.loss = is_chunked, weight, LinearCrossEntropyLoss()

    def construct(self, hidden, labels):
        if self.is_chunked:
            return self.loss(hidden, self.weight, labels)
        return ms.mint.nn.functional.cross_entropy(ms.ops.dense(hidden, self.weight).astype(ms.float32), labels)


class TrainingStep(ms.nn.Cell):
    def __init__(self, head):
        super().__init__()
        self.head, self.step = head, ms.value_and_grad(head, 0, head.trainable_params() or None)

    def construct(self, hidden, labels):
        return self.step(hidden, labels)


def compute_peak_live_bytes(ir_text):
    """A kernel's results live until their last reader, in the dump's order. Inputs and workspaces do not count."""
    graph_text = ir_text.split("\nsubgraph @")[1]
    nodes, owners, sizes, last_reads = NODE.findall(graph_text), [], {}, {}
    for index, (name, arguments, signature) in enumerate(nodes):
        operands = [int(x) for x in re.findall(r"%(\d+)", arguments)]
        buffers = set().union(*(owners[x] for x in (operands[:1] if name == "Depend" else operands)))
        last_reads |= dict.fromkeys(buffers, index)
        if not METADATA_OPS.fullmatch(name):
            sizes[index] = sum(count_bytes(*x) for x in parse_tensor_types(signature.rpartition("->")[2]))
            buffers, last_reads[index] = {index}, index
        owners.append(buffers)
    last_reads |= dict.fromkeys(owners[-1], len(nodes))
    return max(sum(size for x, size in sizes.items() if x <= step <= last_reads[x]) for step in sizes)


def compile_step(is_chunked, is_trainable, token_count, hidden_size, class_count):
    """The dump of each kernel graph."""
    directory = Path(os.environ["MS_DEV_SAVE_GRAPHS_PATH"])
    for path in directory.glob("*.ir"):
        path.unlink()
    hidden, weight = (initializer("zeros", (rows, hidden_size), ms.bfloat16) for rows in (token_count, class_count))
    weight = ms.Parameter(weight, "weight", is_trainable)
    TrainingStep(Head(is_chunked, weight)).compile(hidden, initializer("zeros", (token_count,), ms.int64))
    weight.requires_grad = False
    return [path.read_text() for path in directory.glob("graph_build*.ir")]


def run_worker(size_count):
    ms.set_device("Ascend")
    ms.runtime.dispatch_threads_num(1)
    ms.set_context(mode=ms.GRAPH_MODE, jit_config={"jit_level": "O0"})
    for sizes in SIZES[:size_count]:
        for is_trainable in (True, False):
            gradient_bytes = 2 * sizes[1] * (sizes[0] + is_trainable * sizes[2])
            peaks = [compute_peak_live_bytes(*compile_step(x, is_trainable, *sizes)) for x in (True, False)]
            record = {"sizes": sizes, "is_trainable": is_trainable, "peaks": [x - gradient_bytes for x in peaks]}
            print("\n" + json.dumps(record), flush=True)
    dumps = compile_step(True, True, *WHILE_LOOP_SIZES)
    print("\n" + json.dumps({"product_count": sum(x.count("PrimFunc_MatMul(") for x in dumps)}), flush=True)
    # The stubs' threads never return.
    os._exit(0)


def measure_heads(simulation, size_count):
    """The peaks beyond the requested gradients, chunked and unchunked; and the products of the `while` loop's graph."""
    records, failure = simulation.run_worker("910B", "O0", Path(__file__).name, str(size_count))
    assert len(records) == 2 * size_count + 1, failure
    return records[:-1], records[-1]["product_count"]


def main():
    with tempfile.TemporaryDirectory() as directory:
        records, _ = measure_heads(Simulation(Path(directory)), len(SIZES))
    print("| Tokens, hidden size, classes | Weight | Chunked, MB | `Dense` and `mint`, MB | Float32 logits, MB |")
    print("|---" * 5 + "|")
    for record in records:
        sizes, weight = record["sizes"], "trainable" if record["is_trainable"] else "frozen"
        cells = [f"{x / 1e6:.0f}" for x in (*record["peaks"], 4 * sizes[0] * sizes[2])]
        print(f"| {', '.join(map(str, sizes))} | {weight} | {' | '.join(cells)} |")


if __name__ == "__main__":
    run_worker(int(sys.argv[1])) if sys.argv[1:] else main()
