"""The losses that generated programs call. To add one, add a row to `LOSS_FORMS`.

A program runs twice. The second time, `patch()` is active and `fuse` is `mindspore_losses.fuse`, not the identity.
"""

from typing import NamedTuple


class LossForm(NamedTuple):
    # The expression of a class or a function.
    callee: str
    # A key of `programs.INPUT_KINDS`.
    input_kind: str = "regression"
    # The source of each option's value, for the first parameters in order.
    options: tuple[tuple[str, str], ...] = (("reduction", "'mean'"),)
    # A numeric option that the built-in reads at each call, and its values in successive calls.
    variable_option: tuple[str, tuple[float, ...]] | None = None
    input_names: tuple[str, str] = ("logits", "labels")
    # Source that `callee` needs, such as a user's loss.
    definitions: str = ""
    # The expression that the program calls in place of the function, or of an instance of the class.
    wrapper: str = "{}"

    @property
    def is_class(self):
        return self.callee.rpartition(".")[2][0].isupper()


SUM, NONE = ("reduction", "'sum'"), ("reduction", "'none'")
DELTA, BETA = ("delta", (0.25, 0.5, 2.0)), ("beta", (0.25, 0.5, 2.0))
IGNORE_INDEX, LABEL_SMOOTHING = ("ignore_index", (2, 5, 0)), ("label_smoothing", (0.1, 0.0, 0.3))
CLASS_WEIGHT, NO_WEIGHT = ("weight", "CLASS_WEIGHT"), ("weight", "None")
INPUT_AND_TARGET = ("input", "target")

USER_CELL = """
class UserLoss(nn.Cell):
    def __init__(self, delta=0.5):
        super().__init__()
        self.delta, self.distance = delta, nn.L1Loss()

    def construct(self, logits, labels):
        return self.distance(logits, labels) + ops.clip_by_value(logits * labels, -self.delta, self.delta).sum()
"""

LOSS_FORMS = {
    "FusedCell": LossForm(
        "UserLoss", options=(("delta", "0.5"),), variable_option=DELTA, definitions=USER_CELL, wrapper="fuse({})"
    ),
    "L1Loss": LossForm("nn.L1Loss"),
    "MAELoss": LossForm("nn.MAELoss", options=(SUM,), input_names=("logits", "label")),
    "MSELoss": LossForm("nn.MSELoss", options=(NONE,)),
    "RMSELoss": LossForm("nn.RMSELoss", options=(), input_names=("logits", "label")),
    "SmoothL1Loss": LossForm("nn.SmoothL1Loss", options=(("beta", "0.5"), SUM)),
    "HuberLoss": LossForm("nn.HuberLoss", options=(SUM, ("delta", "0.5")), variable_option=DELTA),
    "CrossEntropyLoss": LossForm("nn.CrossEntropyLoss", "indices", (CLASS_WEIGHT, ("ignore_index", "2")), IGNORE_INDEX),
    "NLLLoss": LossForm("nn.NLLLoss", "indices", (NO_WEIGHT, ("ignore_index", "2"), NONE), IGNORE_INDEX),
    "SparseSoftmax": LossForm(
        "nn.SoftmaxCrossEntropyWithLogits", "indices", (("sparse", "True"), ("reduction", "'mean'"))
    ),
    "DenseSoftmax": LossForm("nn.SoftmaxCrossEntropyWithLogits", "distributions", (("sparse", "False"), SUM)),
    "BCEWithLogitsLoss": LossForm(
        "nn.BCEWithLogitsLoss", "binary", (SUM, NO_WEIGHT, ("pos_weight", "CLASS_WEIGHT")), None, INPUT_AND_TARGET
    ),
    "BCELoss": LossForm("nn.BCELoss", "probabilities", (NO_WEIGHT, SUM)),
    "KLDivLoss": LossForm("nn.KLDivLoss", "distributions", (("reduction", "'batchmean'"),)),
    "MultiLabelSoftMarginLoss": LossForm(
        "nn.MultiLabelSoftMarginLoss", "binary", (CLASS_WEIGHT, SUM), None, ("x", "target")
    ),
    "l1_loss": LossForm("ops.l1_loss", options=(NONE,), input_names=INPUT_AND_TARGET),
    "mse_loss": LossForm("ops.mse_loss", input_names=INPUT_AND_TARGET),
    "smooth_l1_loss": LossForm("ops.smooth_l1_loss", "regression", (("beta", "0.5"), SUM), BETA, INPUT_AND_TARGET),
    "huber_loss": LossForm("ops.huber_loss", "regression", (NONE, ("delta", "0.5")), DELTA, INPUT_AND_TARGET),
    "cross_entropy": LossForm(
        "ops.cross_entropy",
        "indices",
        (NO_WEIGHT, ("ignore_index", "2"), SUM, ("label_smoothing", "0.1")),
        LABEL_SMOOTHING,
        INPUT_AND_TARGET,
    ),
    "dense_cross_entropy": LossForm("ops.cross_entropy", "distributions", (CLASS_WEIGHT,), None, INPUT_AND_TARGET),
    "nll_loss": LossForm(
        "ops.nll_loss", "indices", (CLASS_WEIGHT, ("ignore_index", "2")), IGNORE_INDEX, ("inputs", "target")
    ),
    "bce_with_logits": LossForm(
        "ops.binary_cross_entropy_with_logits",
        "binary",
        (("weight", "ops.sigmoid(logits)"), ("pos_weight", "None"), NONE),
        None,
        INPUT_AND_TARGET,
    ),
    "binary_cross_entropy": LossForm("ops.binary_cross_entropy", "probabilities", (("weight", "logits * 2"), NONE)),
    "kl_div": LossForm("ops.kl_div", "distributions", (SUM,)),
    "mint_nll_loss": LossForm(
        "mint.nn.functional.nll_loss", "indices", (CLASS_WEIGHT, ("ignore_index", "2")), IGNORE_INDEX, INPUT_AND_TARGET
    ),
    "mint_BCELoss": LossForm("mint.nn.BCELoss", "probabilities", (NO_WEIGHT, SUM), None, INPUT_AND_TARGET),
}
