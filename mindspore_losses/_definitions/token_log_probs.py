"""Each label's log-probability and each position's entropy, from logits."""

from .._compiler import functions as F
from .._compiler.ir import CLASS_AXIS, Node, RankGroup
from .class_inputs import prepare_class_inputs
from .classification import IGNORE_INDEX, SOFTCAP
from .distributions import compute_entropy, scale_logits
from .inputs import apply_mask
from .options import DTYPE, create_float_option
from .reducer import Reducer
from .softmax import Targets, compose_cross_entropy, compute_cross_entropy_terms
from .spec import LossSpec

TEMPERATURE = create_float_option("temperature", (1,), is_positive=True)
OPTIONS = (TEMPERATURE, SOFTCAP, IGNORE_INDEX, DTYPE)


def compute_sharded_cross_entropy(
    logits: Node, targets: Targets, valid_mask: Node | None, group: RankGroup | None
) -> Node:
    """`compute_cross_entropy_terms` of this rank's logits, for targets over the whole vocabulary."""
    if group is None:
        return compute_cross_entropy_terms(logits, targets, valid_mask)
    class_count, dense = logits.shape[CLASS_AXIS], targets.dense
    indices = targets.indices - group.rank * class_count
    is_local = (indices >= 0) & (indices < class_count)
    if dense.shape:
        dense = F.slice_axis(dense, CLASS_AXIS, group.rank * class_count, class_count)
    local_targets = Targets(dense, apply_mask(targets.sparse, is_local), apply_mask(indices, is_local))
    return compose_cross_entropy(logits, local_targets, valid_mask, group)


def compute_log_probs_and_entropy(
    logits: Node, indices: Node, valid_mask: Node | None, range_error: str = "", group: RankGroup | None = None
) -> tuple[Node, Node]:
    zero, one = (F.create_constant(value, logits.dtype) for value in (0, 1))
    targets = Targets(zero, one, apply_mask(indices, valid_mask), range_error)
    log_probs = -compute_sharded_cross_entropy(logits, targets, valid_mask, group)
    return apply_mask(log_probs, valid_mask), apply_mask(compute_entropy(logits, valid_mask, group), valid_mask)


def _compute_token_log_probs(
    logits: Node,
    labels: Node,
    *,
    reducer: Reducer,
    temperature: F.Operand,
    softcap: F.Operand | None,
    ignore_index: int | None,
) -> tuple[Node, ...]:
    reducer = reducer._replace(reduction="none")
    prepared = prepare_class_inputs(
        logits, labels, reducer=reducer, has_probabilities=False, ignore_index=ignore_index, class_axis=-1
    )
    table = scale_logits(prepared.table, prepared.valid_mask, softcap, temperature)
    results = compute_log_probs_and_entropy(table, prepared.labels, prepared.valid_mask, prepared.range_error)
    return tuple(
        reducer.finalize_result(F.reshape_like(x, labels, (None, None)), (), prepared.result_dtype) for x in results
    )


TOKEN_LOG_PROBS = LossSpec(
    "token_log_probs",
    ("logits", "labels"),
    OPTIONS,
    _compute_token_log_probs,
    is_float32_under_amp=True,
    has_finite_derivatives=True,
)
