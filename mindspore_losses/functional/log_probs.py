"""The log-probabilities of tokens, for objectives such as DPO and GRPO."""

from mindspore import Tensor

from .._api.functions import implement_function
from .._definitions.linear import LINEAR_TOKEN_LOG_PROBS
from .._definitions.token_log_probs import TOKEN_LOG_PROBS
from ..base import DType

__all__ = ["linear_token_log_probs", "token_log_probs"]


@implement_function(spec=TOKEN_LOG_PROBS)
def token_log_probs(
    logits: Tensor,
    labels: Tensor,
    *,
    temperature: float = 1.0,
    softcap: float | None = None,
    ignore_index: int | None = -100,
    dtype: DType | None = None,
) -> tuple[Tensor, Tensor]:
    """Each label's log-probability, and the entropy of each position's distribution.

        log_probs = log p[label],  entropy = −Σ_c p[c] · log p[c],  where p = softmax(logits / temperature)

    Args:
        logits: Shape (…, V). P is this shape without its last axis.
        labels: Integer class indices of shape P.
        {log_prob_options}
        {dtype}

    {log_prob_result}

    Example:
        >>> log_probs, entropy = token_log_probs(ops.zeros((2, 4)), Tensor([3, -100]))
        >>> print(log_probs.asnumpy().round(4), entropy.asnumpy().round(4))
        [-1.3863  0.    ] [1.3863 0.    ]
    """


@implement_function(spec=LINEAR_TOKEN_LOG_PROBS)
def linear_token_log_probs(
    hidden: Tensor,
    weight: Tensor,
    labels: Tensor,
    bias: Tensor | None = None,
    *,
    temperature: float = 1.0,
    softcap: float | None = None,
    ignore_index: int | None = -100,
    vocab_group: str | None = None,
    dtype: DType | None = None,
) -> tuple[Tensor, Tensor]:
    """`token_log_probs` of a linear layer, computed in chunks of tokens, so that the logits never exist whole.

        log_probs, entropy = token_log_probs(hidden @ weightᵀ + bias, labels)

    Args:
        {linear_inputs}
        labels: Integer class indices of shape P.
        bias: An optional tensor of shape (V,).
        {log_prob_options}
        {vocab_group}
        {dtype}

    {log_prob_result}

    Example:
        >>> log_probs, entropy = linear_token_log_probs(ops.ones((2, 3)), ops.zeros((4, 3)), Tensor([3, -100]))
        >>> print(log_probs.asnumpy().round(4), entropy.asnumpy().round(4))
        [-1.3863  0.    ] [1.3863 0.    ]
    """
