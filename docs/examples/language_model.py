"""Trains a word-level language model on Python's language reference, with padding and gradient accumulation.

Micro-batches hold different numbers of tokens, so the average of their mean losses is not the batch's mean. Each
micro-batch takes the 'sum' instead, and divides it by the token count of the whole batch.
"""

import argparse
import re
from collections import Counter
from collections.abc import Callable
from pydoc_data.topics import topics
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Parameter, Tensor, nn, ops
from mindspore.common.initializer import Normal
from numpy.typing import NDArray

from mindspore_losses import CrossEntropyLoss, LinearCrossEntropyLoss

VOCABULARY_SIZE, SEQUENCE_LENGTH, CONTEXT_LENGTH, EMBEDDING_SIZE, HIDDEN_SIZE = 1500, 32, 3, 32, 96
BATCH_SIZE, MICRO_BATCH_COUNT = 64, 4
START_TOKEN, UNKNOWN_TOKEN, PADDING_LABEL = 0, 1, -100


def load_sentences() -> NDArray[np.int32]:
    """Return the shuffled sentences as token indices, padded to `SEQUENCE_LENGTH`."""
    text = " ".join(topics.values()).lower()
    unique_sentences = {tuple(re.findall(r"[a-z]+|[,.]", sentence)) for sentence in re.split(r"(?<=\.)\s", text)}
    sentences = sorted(words[:SEQUENCE_LENGTH] for words in unique_sentences if len(words) > 3)
    word_counts = Counter(word for words in sentences for word in words)
    vocabulary = {word: index for index, (word, _) in enumerate(word_counts.most_common(VOCABULARY_SIZE - 2), 2)}
    labels = np.full((len(sentences), SEQUENCE_LENGTH), PADDING_LABEL, np.int32)
    for row, words in zip(labels, sentences, strict=True):
        row[: len(words)] = [vocabulary.get(word, UNKNOWN_TOKEN) for word in words]
    return np.random.default_rng(0).permutation(labels)


def create_contexts(labels: NDArray[np.int32]) -> Tensor:
    """Return the `CONTEXT_LENGTH` tokens before each position, with shape (batch, time, context)."""
    tokens = np.pad(labels.clip(START_TOKEN), ((0, 0), (CONTEXT_LENGTH, 0)), constant_values=START_TOKEN)
    return Tensor(np.stack([tokens[:, start : start + SEQUENCE_LENGTH] for start in range(CONTEXT_LENGTH)], -1))


class LanguageModel(nn.Cell):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY_SIZE, EMBEDDING_SIZE, embedding_table=Normal(0.5))
        self.dense = nn.Dense(CONTEXT_LENGTH * EMBEDDING_SIZE, HIDDEN_SIZE, activation="tanh")
        self.output_weight = Parameter(0.1 * ops.randn(VOCABULARY_SIZE, HIDDEN_SIZE, seed=1))
        self.output_bias = Parameter(ops.zeros(VOCABULARY_SIZE))
        self.loss = LinearCrossEntropyLoss(ignore_index=PADDING_LABEL, reduction="sum")

    def compute_hidden_states(self, contexts: Tensor) -> Tensor:
        return self.dense(self.embedding(contexts).flatten(start_dim=2))

    def compute_logits(self, contexts: Tensor) -> Tensor:
        return ops.dense(self.compute_hidden_states(contexts), self.output_weight, self.output_bias)

    def construct(self, contexts: Tensor, labels: Tensor, token_count: Tensor) -> Tensor:
        hidden = self.compute_hidden_states(contexts)
        return self.loss(hidden, self.output_weight, labels, self.output_bias) / token_count


def accumulate_gradients(
    compute_gradients: Callable[..., Any], labels: NDArray[np.int32], micro_batch_count: int
) -> tuple[Tensor, ...]:
    token_count = Tensor(np.sum(labels != PADDING_LABEL), ms.float32)
    gradients = [
        compute_gradients(create_contexts(micro_batch), Tensor(micro_batch), token_count)
        for micro_batch in np.split(labels, micro_batch_count)
    ]
    return tuple(ops.addn(terms) for terms in zip(*gradients, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100)
    arguments = parser.parse_args()
    ms.set_context(mode=ms.GRAPH_MODE)
    ms.set_seed(0)
    rng = np.random.default_rng(0)
    test_labels, training_labels = np.split(load_sentences(), [128])
    model = LanguageModel()
    optimizer = nn.Adam(model.trainable_params(), nn.cosine_decay_lr(0.0, 2e-2, arguments.steps, 1, arguments.steps))
    compute_gradients = ms.grad(model, None, optimizer.parameters)

    accumulated, expected = (
        accumulate_gradients(compute_gradients, training_labels[:BATCH_SIZE], count) for count in (MICRO_BATCH_COUNT, 1)
    )
    error = max(float((a - b).abs().max() / b.abs().max()) for a, b in zip(accumulated, expected, strict=True))
    print(f"Relative error of the accumulated gradients against one batch: {error:.1e}")

    for _ in range(arguments.steps):
        optimizer(accumulate_gradients(compute_gradients, rng.choice(training_labels, BATCH_SIZE), MICRO_BATCH_COUNT))

    token_counts = 1 + np.bincount(training_labels[training_labels != PADDING_LABEL], minlength=VOCABULARY_SIZE)
    unigram_loss = -np.log(token_counts / token_counts.sum())[test_labels[test_labels != PADDING_LABEL]].mean()
    logits = model.compute_logits(create_contexts(test_labels))
    model_loss = CrossEntropyLoss(ignore_index=PADDING_LABEL, class_axis=-1)(logits, Tensor(test_labels))
    print(f"Test perplexity of unigram frequencies: {np.exp(unigram_loss):.1f}")
    print(f"Test perplexity of the model: {np.exp(float(model_loss)):.1f}")


if __name__ == "__main__":
    main()
