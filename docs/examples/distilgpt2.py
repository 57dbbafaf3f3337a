"""Fine-tunes the last block of distilgpt2 in three ways: supervised, with DPO, and as a distilled student.

Each runs on this package's linear losses and on hand-written ones, in a process of its own, and prints its losses and
its peak memory. Requires Linux, `huggingface_hub` and `tokenizers` 1.x. The first run downloads 350 MB.
"""

import argparse
import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import mindspore as ms
import numpy as np
from huggingface_hub import hf_hub_download
from mindspore import Parameter, Tensor, nn, ops
from numpy.typing import NDArray
from safetensors import safe_open
from tokenizers import Tokenizer

from mindspore_losses import functional

MODEL, HEAD_COUNT, LAST_BLOCK, STUDENT_BLOCK_COUNT = "distilbert/distilgpt2", 12, 5, 3
IGNORED, DPO_BETA, TEMPERATURE, LEARNING_RATE = -100, 0.1, 2.0, 0.003
CAPITALS = {
    "France": "Paris",
    "Japan": "Tokyo",
    "Kenya": "Nairobi",
    "Peru": "Lima",
    "Canada": "Ottawa",
    "Norway": "Oslo",
    "Egypt": "Cairo",
    "Poland": "Warsaw",
}


def load_weights(prefix: str) -> dict[str, NDArray[np.float32]]:
    prefix = f"transformer.{prefix}."
    with safe_open(hf_hub_download(MODEL, "model.safetensors"), "numpy") as file:
        return {name.removeprefix(prefix): file.get_tensor(name) for name in file.keys() if name.startswith(prefix)}  # noqa: SIM118


class Layer(nn.Cell):
    """A layer normalization, or a linear layer whose weight has the shape (inputs, outputs)."""

    def __init__(self, prefix: str) -> None:
        super().__init__()
        weights = load_weights(prefix)
        self.weight, self.bias = (Parameter(weights[name], f"{prefix}.{name}") for name in ("weight", "bias"))

    def construct(self, x: Tensor) -> Tensor:
        if self.weight.ndim == 2:
            return (x.reshape(-1, x.shape[-1]) @ self.weight + self.bias).reshape(*x.shape[:-1], -1)
        centered = x - x.mean(-1, True)
        return centered * ops.rsqrt(centered.square().mean(-1, True) + 1e-5) * self.weight + self.bias


class Block(nn.Cell):
    def __init__(self, index: int) -> None:
        super().__init__()
        names = ("ln_1", "attn.c_attn", "attn.c_proj", "ln_2", "mlp.c_fc", "mlp.c_proj")
        self.layers = nn.CellList([Layer(f"h.{index}.{name}") for name in names])

    def construct(self, x: Tensor) -> Tensor:
        attention_norm, project, combine, mlp_norm, expand, contract = self.layers
        batch_size, length, _ = x.shape
        heads = project(attention_norm(x)).reshape(batch_size, length, 3, HEAD_COUNT, -1)
        query, key, value = ops.unstack(heads.transpose(2, 0, 3, 1, 4))
        scores = query @ key.swapaxes(-1, -2) * query.shape[-1] ** -0.5 - 1e9 * ops.triu(ops.ones((length, length)), 1)
        x = x + combine((ops.softmax(scores) @ value).swapaxes(1, 2).reshape(x.shape))
        return x + contract(ops.gelu(expand(mlp_norm(x)), approximate="tanh"))


def create_last_layers() -> nn.Cell:
    return nn.SequentialCell(Block(LAST_BLOCK), Layer("ln_f"))


def tokenize_examples() -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """The input tokens and next-token labels of the chosen answers, and then of the rejected ones."""
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")).compile()
    pairs = [
        [tokenizer.encode(text).ids for text in (f"Question: What is the capital of {country}?\nAnswer:", answer)]
        for template in (" The capital of {0} is the city of {1}.", " I have never heard of a place called {0}.")
        for country, capital in CAPITALS.items()
        for answer in [template.format(country, capital)]
    ]
    tokens = np.zeros((len(pairs), max(len(prompt + answer) for prompt, answer in pairs)), np.int32)
    labels = np.full_like(tokens, IGNORED)
    for index, (prompt, answer) in enumerate(pairs):
        tokens[index, : len(prompt + answer)] = prompt + answer
        labels[index, len(prompt) : len(prompt + answer)] = answer
    return tokens[:, :-1], labels[:, 1:]


def compute_frozen_features() -> dict[str, Any]:
    """The last block's inputs, for the whole model and for a student with fewer blocks, and the model's outputs."""
    tokens, labels = tokenize_examples()
    states = [Tensor(load_weights("wte")["weight"][tokens] + load_weights("wpe")["weight"][: tokens.shape[1]])]
    for index in range(LAST_BLOCK):
        states.append(Block(index)(states[-1]))
    tensors = {"full": states[-1], "student": states[STUDENT_BLOCK_COUNT], "original": create_last_layers()(states[-1])}
    return {"labels": labels, **{name: x.asnumpy() for name, x in tensors.items()}}


class LinearLosses:
    """The objectives' parts, from hidden states and the output layer's weight."""

    compute_cross_entropy = staticmethod(functional.linear_cross_entropy)

    @staticmethod
    def compute_log_probs(hidden: Tensor, weight: Tensor, labels: Tensor) -> Tensor:
        return functional.linear_token_log_probs(hidden, weight, labels)[0]

    @staticmethod
    def compute_distillation(hidden: Tensor, teacher_hidden: Tensor, weight: Tensor, mask: Tensor) -> Tensor:
        return functional.linear_distillation_loss(
            hidden, weight, teacher_hidden, weight, temperature=TEMPERATURE, mask=mask
        )


class HandWrittenLosses:
    @staticmethod
    def compute_cross_entropy(hidden: Tensor, weight: Tensor, labels: Tensor) -> Tensor:
        return ops.cross_entropy(ops.dense(hidden, weight).flatten(end_dim=1, start_dim=0), labels.flatten())

    @staticmethod
    def compute_log_probs(hidden: Tensor, weight: Tensor, labels: Tensor) -> Tensor:
        log_probs, mask = ops.log_softmax(ops.dense(hidden, weight)), labels != IGNORED
        return ops.gather_elements(log_probs, -1, (labels * mask).unsqueeze(-1)).squeeze(-1) * mask

    @staticmethod
    def compute_distillation(hidden: Tensor, teacher_hidden: Tensor, weight: Tensor, mask: Tensor) -> Tensor:
        student, teacher = (ops.log_softmax(ops.dense(x, weight) / TEMPERATURE) for x in (hidden, teacher_hidden))
        return TEMPERATURE**2 * ((teacher.exp() * (teacher - student)).sum(-1) * mask).sum() / mask.sum()


def read_status_megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def train_last_layers(task: str, losses: Any, features: dict[str, Any], step_count: int) -> tuple[list[float], float]:
    """The loss of each step, and the megabytes by which training raises the process's resident memory."""
    # The output layer shares the frozen embedding table.
    model, weight = create_last_layers(), Parameter(load_weights("wte")["weight"], "wte", requires_grad=False)
    full, student, original, labels = (Tensor(features[name]) for name in ("full", "student", "original", "labels"))
    optimizer, chosen_count = nn.SGD(model.trainable_params(), LEARNING_RATE), len(CAPITALS)
    # Resets VmHWM to the current resident set size.
    Path("/proc/self/clear_refs").write_text("5")
    initial_megabytes = read_status_megabytes("VmRSS")
    reference_log_probs = losses.compute_log_probs(original, weight, labels).sum(-1) if task == "DPO" else None

    def compute_loss() -> Tensor:
        if task == "Supervised":
            return losses.compute_cross_entropy(model(full[:chosen_count]), weight, labels[:chosen_count])
        if task == "Distillation":
            return losses.compute_distillation(model(student), original, weight, labels != IGNORED)
        rewards = DPO_BETA * (losses.compute_log_probs(model(full), weight, labels).sum(-1) - reference_log_probs)
        return -ops.logsigmoid(rewards[:chosen_count] - rewards[chosen_count:]).mean()

    compute_gradients, curve = ms.value_and_grad(compute_loss, None, optimizer.parameters), []
    for _ in range(step_count):
        loss, gradients = compute_gradients()
        optimizer(gradients)
        curve.append(float(loss))
    return curve, read_status_megabytes("VmHWM") - initial_megabytes


def run_in_new_process(*arguments: Any) -> tuple[list[float], float]:
    """MindSpore keeps the memory that it has once used, which would hide the next run's."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        return executor.submit(train_last_layers, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=10)
    step_count, features = parser.parse_args().steps, compute_frozen_features()
    for task in ("Supervised", "DPO", "Distillation"):
        runs = [run_in_new_process(task, losses, features, step_count) for losses in (HandWrittenLosses, LinearLosses)]
        print(f"{task}\n{'step':>8} {'hand-written':>13} {'package':>13}")
        for step, values in enumerate(zip(*(curve for curve, _ in runs), strict=True)):
            print(f"{step:8} {values[0]:13.5f} {values[1]:13.5f}")
        print(f"{'peak MB':>8} {runs[0][1]:13.0f} {runs[1][1]:13.0f}", flush=True)


if __name__ == "__main__":
    main()
