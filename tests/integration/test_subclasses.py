"""A subclass gives the same result whether it derives from the built-in or from its replacement."""

import copy
from operator import attrgetter

import mindspore as ms
import pytest
from helpers import assert_close, make_tensor
from mindspore import Tensor, nn, ops

import mindspore_losses as losses

MODULES = {"nn": losses, "mint": losses.mint}
BUILTIN_MODULES = {"nn": nn, "mint": ms.mint}
SOFTMAX = "nn.SoftmaxCrossEntropyWithLogits"
MINT_CLASSES_WITH_CPU_KERNELS = ["mint.nn.SmoothL1Loss", "mint.nn.BCELoss", "mint.nn.BCEWithLogitsLoss"]
# These built-ins cannot run on a CPU.
UNAVAILABLE_CLASSES = ("SoftMarginLoss", "TripletMarginLoss")
CLASSES = [
    f"nn.{name}"
    for name in losses.__all__
    if isinstance(getattr(nn, name, None), type) and name not in UNAVAILABLE_CLASSES
]


def create_inputs(name, options):
    logits = make_tensor([[0.5, 0.25, 0.75], [0.9, 0.1, 0.3]])
    if name == "nn.CosineEmbeddingLoss":
        return logits, 1 - logits, make_tensor([1, -1], "int32")
    if name == "nn.CTCLoss":
        lengths = make_tensor([2], "int32"), make_tensor([1], "int32")
        return ops.log_softmax(logits).reshape(2, 1, 3), make_tensor([[1]], "int32"), *lengths
    if name in ("nn.CrossEntropyLoss", "nn.NLLLoss") or options.get("sparse"):
        return logits, make_tensor([2, 1], "int32")
    return logits, make_tensor([[0.1, 0.2, 0.7], [0.0, 1.0, 0.0]])


def get_base_classes(name):
    """The replacement and the built-in."""
    prefix, _, path = name.partition(".")
    return [attrgetter(path)(modules[prefix]) for modules in (MODULES, BUILTIN_MODULES)]


def assert_matches_builtin(name, define_subclass, **options):
    inputs = create_inputs(name, options)
    actual, expected = (define_subclass(base)(**options)(*inputs) for base in get_base_classes(name))
    assert_close(actual, expected)


def define_with_attributes(attributes, assigns_first=False):
    def define_subclass(base):
        class Subclass(base):
            def __init__(self, **options):
                if not assigns_first:
                    super().__init__(**options)
                for name, value in attributes.items():
                    setattr(self, name, value)
                if assigns_first:
                    super().__init__(**options)

        return Subclass

    return define_subclass


@pytest.mark.parametrize("assigns_first", [False, True])
@pytest.mark.parametrize("name", CLASSES + MINT_CLASSES_WITH_CPU_KERNELS)
def test_attributes_that_builtin_does_not_read_change_nothing(name, assigns_first):
    attributes = {"axis": 1, "class_axis": 0, "across_ranks": "yes", "log_target": True}
    if name != "nn.RMSELoss":
        attributes["dtype"] = ms.float16
    define_subclass = define_with_attributes(attributes, assigns_first)
    assert_matches_builtin(name, define_subclass)
    loss = define_subclass(get_base_classes(name)[0])()
    assert {key: getattr(loss, key) for key in attributes} == attributes


@pytest.mark.parametrize(
    "attributes",
    [
        {"reduction": "sum"},
        {"reduce": False},
        {"reduce": True, "average": False},
        {"beta": 0.1, "delta": 0.1, "ignore_index": 1, "label_smoothing": 0.5},
        {"cast": ops.Cast(), "reduce_mean": ops.ReduceMean(keep_dims=True)},
    ],
    ids=", ".join,
)
@pytest.mark.parametrize("name", CLASSES + MINT_CLASSES_WITH_CPU_KERNELS)
def test_assigned_attributes_match_builtin(name, attributes):
    assert_matches_builtin(name, define_with_attributes(attributes))


def define_with_get_loss(base):
    class Subclass(base):
        def get_loss(self, x, weights=1.0):
            return super().get_loss(x, 3.0) + 1

    return Subclass


def define_with_get_axis(base):
    class Subclass(base):
        def get_axis(self, x):
            return (0,)

    return Subclass


def define_calling_get_loss(base):
    class Subclass(base):
        def construct(self, logits, *others):
            return self.get_loss(logits)

    return Subclass


@pytest.mark.parametrize("define_subclass", [define_with_get_loss, define_with_get_axis, define_calling_get_loss])
@pytest.mark.parametrize("name", CLASSES)
def test_reduction_hooks_match_builtin(name, define_subclass):
    assert_matches_builtin(name, define_subclass, **{} if name == "nn.RMSELoss" else {"reduction": "sum"})


def define_calling_abs(base):
    class Subclass(base):
        def construct(self, logits, labels):
            return self.get_loss(self.abs(logits - 2 * labels))

    return Subclass


def define_calling_softmax_ops(base):
    class Subclass(base):
        def construct(self, logits, labels):
            targets = self.one_hot(labels, 3, self.on_value, self.off_value)
            return self.softmax_cross_entropy(logits, targets)[0] + self.sparse_softmax_cross_entropy(logits, labels)

    return Subclass


def define_calling_smooth_l1_loss(base):
    class Subclass(base):
        def construct(self, logits, labels):
            return self.smooth_l1_loss(2 * logits, labels)

    return Subclass


def define_calling_mse_loss(base):
    class Subclass(base):
        def construct(self, logits, labels):
            return self.MSELoss(logits, labels).astype(self.dtype(logits))

    return Subclass


HOOK_CASES = {
    "get_loss": ("nn.MSELoss", define_with_get_loss, {}),
    "get_axis": ("nn.MAELoss", define_with_get_axis, {}),
    "own reduction": ("nn.MSELoss", define_with_attributes({"reduction": "batchmean", "axis": 1}), {}),
    "sparse get_loss": (SOFTMAX, define_with_get_loss, {"sparse": True, "reduction": "sum"}),
    "sparse mean get_loss": (SOFTMAX, define_with_get_loss, {"sparse": True, "reduction": "mean"}),
    "sparse reduction": (SOFTMAX, define_with_attributes({"reduction": "mean"}), {"sparse": True}),
    "call abs": ("nn.MAELoss", define_calling_abs, {}),
    "call softmax ops": (SOFTMAX, define_calling_softmax_ops, {"sparse": True}),
    "call smooth_l1_loss": ("nn.SmoothL1Loss", define_calling_smooth_l1_loss, {"beta": 0.5, "reduction": "sum"}),
    "call MSELoss": ("nn.RMSELoss", define_calling_mse_loss, {}),
    "replace abs": ("nn.MAELoss", define_with_attributes({"abs": nn.ReLU()}), {}),
    "replace on_value": (
        SOFTMAX,
        define_with_attributes({"on_value": Tensor(0.8), "off_value": Tensor(0.1)}),
        {"sparse": True},
    ),
    "replace smooth_l1_loss": (
        "nn.SmoothL1Loss",
        define_with_attributes({"smooth_l1_loss": ops.SmoothL1Loss(0.1)}),
        {},
    ),
    "replace MSELoss": ("nn.RMSELoss", define_with_attributes({"MSELoss": nn.MSELoss("sum")}), {}),
    "replace bce_loss": ("mint.nn.BCELoss", define_with_attributes({"bce_loss": nn.L1Loss()}), {}),
}


@pytest.mark.parametrize("case", HOOK_CASES)
def test_hook_matches_builtin(case, mode):
    name, define_subclass, options = HOOK_CASES[case]
    assert_matches_builtin(name, define_subclass, **options)


def test_hook_rejects_mask_that_it_would_miscount():
    x, mask = make_tensor([1, 3]), make_tensor([1, 0])
    with pytest.raises(TypeError, match="'mask' must be None"):
        define_with_get_loss(losses.MSELoss)()(x, make_tensor(0), mask=mask)
    # An op that equals the default is not an override.
    loss = define_with_attributes({"cast": ops.Cast(), "abs": ops.Abs()})(losses.MAELoss)()
    assert_close(loss(x, make_tensor(0), mask=mask), 1)


def test_deep_copy_keeps_replaced_op():
    loss = define_with_attributes({"reduce_mean": ops.ReduceMean(keep_dims=True)})(losses.MSELoss)()
    assert_close(copy.deepcopy(loss)(make_tensor([1, 3]), make_tensor(0)), [5])


def test_subclass_keeps_constructor_options_beside_its_own_attributes():
    loss = define_with_attributes({"axis": 0})(losses.L1Loss)(axis=1)
    assert_close(loss(make_tensor([[1, 3]]), make_tensor(0)), [2])


def test_subclass_that_skips_the_constructor_matches_builtin():
    def define_subclass(base):
        class Subclass(base):
            def __init__(self):
                nn.LossBase.__init__(self, "sum")

        return Subclass

    assert_matches_builtin("nn.MSELoss", define_subclass)
