"""The CTC loss."""

import numpy as np
from numpy.random import Generator

from ... import functional, sequence
from ..baselines import wrap_built_in
from ..generators import generate_normal
from ..loss_info import Case, ErrorInput, LossInfo
from ..reference import Array, Reference, TermSum, reduce_terms


def _sum_prefixes(emissions: Array, states: Array) -> Array:
    """For each time step and state, the log-probability of the alignments that arrive there, before its emission."""
    can_skip = np.concatenate(([False, False], states[2:] != states[:-2]))[: len(states)]
    arrivals = np.full(emissions.shape, -np.inf)
    arrivals[:1, :2] = 0
    for step in range(1, len(emissions)):
        previous = np.concatenate(([-np.inf] * 2, arrivals[step - 1] + emissions[step - 1]))
        arrivals[step] = np.logaddexp.reduce([previous[2:], previous[1:-1], np.where(can_skip, previous[:-2], -np.inf)])
    return arrivals


def _align_target(log_probs: Array, target: Array, blank: int) -> tuple[float, Array]:
    """The loss of one sample, and the posterior probability of each class at each time step."""
    states = np.full(2 * len(target) + 1, blank)
    states[1::2] = target
    emissions = log_probs[:, states]
    paths = (
        _sum_prefixes(emissions, states) + emissions + _sum_prefixes(emissions[::-1, ::-1], states[::-1])[::-1, ::-1]
    )
    loss = -np.logaddexp.reduce(paths[0])
    with np.errstate(invalid="ignore"):
        return loss, np.exp(paths + loss) @ (states[:, None] == np.arange(log_probs.shape[1]))


def compute_ctc_reference(
    log_probs: Array,
    targets: Array,
    input_lengths: Array,
    target_lengths: Array,
    reduction: str = "mean",
    blank: int = 0,
    zero_infinity: bool = False,
) -> Reference:
    """The gradient is that for the logits under a log-softmax, as MindSpore and PyTorch define it."""
    terms, gradient, magnitude = np.zeros(len(targets)), np.zeros(log_probs.shape), np.zeros(log_probs.shape)
    for index, (step_count, length) in enumerate(
        zip(input_lengths.astype(int), target_lengths.astype(int), strict=True)
    ):
        steps = log_probs[:step_count, index]
        loss, posterior = _align_target(steps, targets[index, :length], blank)
        if not (zero_infinity and loss == np.inf):
            terms[index], gradient[:step_count, index] = loss, np.exp(steps) - posterior
            # The kernel holds the posterior as a logarithm of about the loss's size, and rounds it at each time step.
            magnitude[:step_count, index] = np.exp(steps) + posterior * (1 + loss * np.sqrt(step_count) / 100)
    divisors = np.maximum(target_lengths, 1) if reduction == "mean" else 1
    value, reduction_vjp = reduce_terms(terms / divisors, 1, reduction)

    def compute_vjp(grad_output: Array) -> tuple[TermSum | None, ...]:
        scale = np.reshape(reduction_vjp(grad_output) / divisors, (-1, 1))
        return TermSum(gradient, magnitude) * scale, None, None, None

    return Reference(value, compute_vjp)


def _generate_sequences(case: Case, generator: Generator) -> list[Array]:
    """Each target has an alignment, even if it repeats one class."""
    step_count, sample_count, class_count = case.shape
    logits = generate_normal(case.shape, "float32", generator)
    log_probs = logits - np.logaddexp.reduce(logits, -1, keepdims=True)
    width = min(max(step_count // 3, 1), 32)
    targets = (case.options.get("blank", 0) + generator.integers(1, class_count, (sample_count, width))) % class_count
    input_lengths = generator.integers(min(2 * width, step_count), step_count + 1, sample_count)
    target_lengths = generator.integers(0, width + 1, sample_count)
    indices = [x.astype(case.label_dtype or "int32") for x in (targets, input_lengths, target_lengths)]
    return [log_probs.astype(case.dtype), *indices]


_LOG_PROBS, _TARGETS, _LENGTHS = np.zeros((5, 2, 3), np.float32), np.ones((2, 2), np.int32), np.ones(2, np.int32)

LOSSES = {
    "ctc": LossInfo(
        loss_class=sequence.CTCLoss,
        function=functional.ctc_loss,
        reference=compute_ctc_reference,
        generate_inputs=_generate_sequences,
        sample_shape=(9, 5, 19),
        benchmark_shape=(96, 32, 1024),
        fit_shape=lambda shape: (*shape[:2], max(shape[2], 3)),
        options={"blank": 2, "zero_infinity": True},
        extra_cases=[{"label_dtype": "int64", "shape": (20, 3, 2), "reduction": "none"}],
        error_inputs=[
            ErrorInput(ValueError, r"blank=3.*\(5, 2, 3\)", {"blank": 3}, (_LOG_PROBS, _TARGETS, _LENGTHS, _LENGTHS)),
            ErrorInput(ValueError, r"\(5, 2, 3\).*\(1,\)", inputs=(_LOG_PROBS, _TARGETS, _LENGTHS[:1], _LENGTHS)),
            ErrorInput(TypeError, "targets.*float32", inputs=(_LOG_PROBS, _LOG_PROBS[0], _LENGTHS, _LENGTHS)),
            ErrorInput(ValueError, "blank", {"blank": -1}),
        ],
        ranks=range(3, 4),
        class_axis=-1,
        supports_float_labels=False,
        is_kernel_wrapper=True,
        create_built_in=wrap_built_in("CTCLoss"),
        built_in_supports_float64=True,
    ),
}
