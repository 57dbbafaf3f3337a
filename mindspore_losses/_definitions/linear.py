"""Cross-entropy of a linear layer: its inputs, and the chunk sizes that bound its peak memory."""

from math import ceil, prod

from .._compiler import functions as F
from .._compiler.ir import Node
from .._compiler.shapes import DYNAMIC_DIM, DYNAMIC_RANK, is_static, may_equal
from . import inputs
from .class_layout import exclude_ignored, format_range_error, promote_indices
from .classification import COMMON_OPTIONS, IGNORE_INDEX, LABEL_SMOOTHING
from .linear_chunks import ChunkOptions, Operands, compute_chunked_loss, compute_token_losses, mask_hidden
from .options import Option, accept_value
from .reducer import Reducer
from .softmax import TermFunction, compute_cross_entropy_terms
from .spec import LossSpec

MIN_CHUNK_LOGITS = 1 << 22
_MAX_PREFERRED_CHUNK_SIZE = 1024
# Chunks are unrolled, so their number bounds the compile time.
_MAX_CHUNK_COUNT = 32
# A sum that is not in place takes three tensors of its size, which fragment the CPU's memory pool. There the weight's
# gradient is accumulated in blocks of classes.
_CPU_GRAPH_BLOCK_COUNT = 4


def _select_chunk_size(token_count: int, class_count: int, balanced_size: int) -> int:
    preferred_size = max(min(balanced_size, _MAX_PREFERRED_CHUNK_SIZE), MIN_CHUNK_LOGITS // class_count, 1)
    return ceil(token_count / min(ceil(token_count / preferred_size), _MAX_CHUNK_COUNT))


def _validate_shapes(hidden: Node, weight: Node, labels: Node, bias: Node | None) -> None:
    hidden_size = DYNAMIC_DIM if hidden.shape == DYNAMIC_RANK else hidden.shape[-1] if hidden.shape else None
    if hidden_size is None or not may_equal(weight.shape, (DYNAMIC_DIM, hidden_size)) or 0 in weight.shape:
        raise ValueError(
            f"'hidden' must have shape (..., H) and 'weight' shape (V, H), with V and H at least 1, "
            f"but got {hidden.shape} and {weight.shape}."
        )
    if hidden.shape != DYNAMIC_RANK and not may_equal(labels.shape, hidden.shape[:-1]):
        raise ValueError(
            f"with 'hidden' of shape {hidden.shape}, 'labels' must have shape {hidden.shape[:-1]}, "
            f"but has shape {labels.shape}."
        )
    if bias is not None and weight.shape != DYNAMIC_RANK and not may_equal(bias.shape, weight.shape[:1]):
        raise ValueError(f"'bias' must have shape {weight.shape[:1]}, but has shape {bias.shape}.")


def _get_matmul_dtype(hidden: Node, weight: Node, compute_dtype: str, device: str) -> str:
    """Matrix units are several times faster on 16-bit operands, and accumulate in float32."""
    dtype = inputs.get_result_dtype(hidden, weight)
    is_supported = (device, dtype) in (("GPU", "float16"), ("Ascend", "float16"), ("Ascend", "bfloat16"))
    return dtype if is_supported and compute_dtype == "float32" else compute_dtype


def _compute_linear_cross_entropy(
    hidden: Node,
    weight: Node,
    labels: Node,
    bias: Node | None,
    *,
    reducer: Reducer,
    ignore_index: int | None,
    label_smoothing: F.Operand,
    device: str,
    has_legacy_ascend_chip: bool,
    mode: str,
    allowed_backends: tuple[str, ...] | None,
    eager_grad_order: int,
    is_exporting: bool,
    is_training: bool = True,
    compute_terms: TermFunction = compute_cross_entropy_terms,
) -> Node:
    _validate_shapes(hidden, weight, labels, bias)
    float_inputs = (hidden, weight) if bias is None else (hidden, weight, bias)
    dtype = inputs.get_compute_dtype(*float_inputs)
    matmul_dtype = _get_matmul_dtype(hidden, weight, dtype, device)
    rows = F.reshape_like(inputs.promote(hidden, matmul_dtype), hidden, -1, (-1, None))
    indices = F.reshape_like(promote_indices(labels, ignore_index), rows, (0, 1), 1, 1)
    valid_mask = exclude_ignored(indices, ignore_index)
    operands = Operands(
        rows,
        F.reshape_like(inputs.promote(weight, matmul_dtype), weight, (0, 1), (1, 2)),
        F.create_constant(0, dtype) if bias is None else F.reshape_like(inputs.promote(bias, dtype), weight, (0, 1)),
        indices,
        label_smoothing if isinstance(label_smoothing, Node) else F.create_constant(label_smoothing, "float64"),
    )
    (token_count, hidden_size), class_count = rows.shape, operands.weight.shape[0]
    is_chunkable = is_static(rows.shape + operands.weight.shape + indices.shape) and prod(rows.shape) > 0
    # Accumulating the weight's gradient takes two temporaries of V · H elements. With H tokens, so do a chunk's logits
    # and their gradient in a CUDA kernel or in Ascend's fused gradient. Other forms keep more tensors alive, and eager
    # code on CPU allocates from two pools.
    has_fused_gradient = device == "Ascend" and not has_legacy_ascend_chip and label_smoothing == 0
    is_lean = (device == "GPU" or has_fused_gradient) and allowed_backends != ()
    balanced_size = hidden_size // (1 if is_lean else 4 if (device, mode) == ("CPU", "eager") else 2)
    chunk_size = _select_chunk_size(token_count, class_count, balanced_size) if is_chunkable else token_count
    options = ChunkOptions(
        ignore_index,
        format_range_error(labels, class_count, ignore_index),
        dtype,
        chunk_size,
        _CPU_GRAPH_BLOCK_COUNT if (device, mode) == ("CPU", "graph") else 1,
        mode == "eager",
        compute_terms,
    )
    if chunk_size == token_count:
        terms = compute_token_losses(mask_hidden(operands, options), options)[0]
        result = reducer.reduce_terms(terms, None, valid_mask, is_masked=True)
    else:
        expects_gradient = eager_grad_order == 1 or (mode == "graph" and is_training and not is_exporting)
        result = compute_chunked_loss(operands, options, reducer, expects_gradient)
    if reducer.reduction == "none":
        result = F.reshape_like(result, hidden, (None, -1))
    return reducer.finalize_result(result, indices.shape, inputs.get_result_dtype(*float_inputs))


LINEAR_CROSS_ENTROPY = LossSpec(
    "linear_cross_entropy",
    ("hidden", "weight", "labels", "bias"),
    # A graph cannot tell whether it will be differentiated. `is_training` is a hint that changes only the speed.
    (*COMMON_OPTIONS, IGNORE_INDEX, LABEL_SMOOTHING, Option("is_training", accept_value)),
    _compute_linear_cross_entropy,
    required_input_count=3,
    is_float32_under_amp=True,
    target_attributes=(
        "device",
        "has_legacy_ascend_chip",
        "mode",
        "allowed_backends",
        "eager_grad_order",
        "is_exporting",
    ),
)
