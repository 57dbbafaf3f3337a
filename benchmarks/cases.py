"""The rows of the benchmarks. Each workload is measured in one row, so each figure is stored once."""

from dataclasses import dataclass, fields, replace
from typing import Any

from mindspore import nn

from mindspore_losses._testing import LOSSES, Case


@dataclass(frozen=True)
class Benchmark:
    """One row. It always times the package and its baseline."""

    case: Case
    gradients: str = "logits"
    interface: str = "class"
    modes: tuple[str, ...] = ("graph", "eager")
    # The name of the same loss in `peer_losses.py`.
    framework_loss: str | None = None
    # Also time a dynamic batch size, and the package without generated kernels.
    includes_fallbacks: bool = False
    # Also time the loss times a dynamic loss scale, and the loss plus that scale, which has the same extra op.
    includes_scaling: bool = False
    # Also time the lower bounds: the bare kernels and one MindSpore op, and for a value, reading the inputs.
    includes_floor: bool = False

    @property
    def name(self) -> str:
        case = self.case
        options = [field.name for field in fields(case)[2:] if getattr(case, field.name) not in (field.default, {})]
        parts = [f"{case.loss} {case.shape}", *(f"{name}={getattr(case, name)}" for name in options)]
        parts += {"none": ["value only"], "logits": [], "both": ["both gradients"]}[self.gradients]
        return ", ".join(parts + ["function"] * (self.interface == "function"))

    def scale_down(self) -> "Benchmark":
        """The same row on tiny inputs, for a smoke test."""
        changes: dict[str, Any] = {"class_count": self.case.class_count and 13}
        for name in ("shape", "label_shape", "weight_shape", "mask_shape"):
            changes[name] = getattr(self.case, name) and tuple(min(size, 13) for size in getattr(self.case, name))
        return replace(self, case=replace(self.case, **changes))


# About 0.2 M, 3 M and 25 M elements.
SMALL, ORDINARY, LARGE = (4, 3, 128, 128), (16, 3, 256, 256), (128, 3, 256, 256)
ORDINARY_LOGITS, LARGE_LOGITS = (1024, 3072), (1024, 32000)
_LANGUAGE_MODEL_HEAD = Benchmark(Case("linear_cross_entropy", (4096, 512), class_count=32000), "both")


def _create_framework_row(loss: str, shape: tuple[int, ...], **options: Any) -> Benchmark:
    return Benchmark(Case(loss, shape), framework_loss=loss, includes_floor=True, **options)


FRAMEWORK_ROWS = [
    *(
        _create_framework_row(x, ORDINARY, includes_fallbacks=True, includes_scaling=True)
        for x in ("l1", "mse", "huber")
    ),
    _create_framework_row("ssim", ORDINARY, includes_fallbacks=True),
    _create_framework_row("cross_entropy", ORDINARY_LOGITS, includes_fallbacks=True, includes_scaling=True),
    *(_create_framework_row("l1", shape) for shape in [(1, 4, 5, 5), SMALL, LARGE]),
    _create_framework_row("mse", LARGE),
    *(_create_framework_row("cross_entropy", shape) for shape in [(301, 997), LARGE_LOGITS]),
    Benchmark(Case("l1", ORDINARY, mask_shape=(16, 1, 256, 256)), framework_loss="masked_l1", includes_floor=True),
    _create_framework_row("l1", LARGE, gradients="none"),
]

# No kernel was tuned to these shapes, which replace the catalog's round ones at about the same size.
_UNTUNED_SHAPES = {
    (1024, 3072): (1109, 2803),
    (3072, 1000): (3203, 971),
    ORDINARY: (13, 3, 283, 277),
    (6, 8, 256, 256): (5, 7, 301, 293),
    (786432, 4): (779003, 4),
    (96, 32, 1024): (113, 29, 947),
    (640, 128): (701, 136),
}
# The losses that replace a built-in, and whose fallbacks no framework row times.
_FALLBACK_LOSSES = {name for name, info in LOSSES.items() if hasattr(nn, info.loss_class.__name__)} - {
    row.case.loss for row in FRAMEWORK_ROWS
}
LOSS_ROWS = [
    Benchmark(
        Case(name, _UNTUNED_SHAPES[info.benchmark_shape]),
        framework_loss=name,
        includes_fallbacks=name in _FALLBACK_LOSSES,
        includes_floor=not info.is_kernel_wrapper and not info.has_half_precision_matmul,
    )
    for name, info in LOSSES.items()
] + [
    Benchmark(
        Case("softmax_cross_entropy", _UNTUNED_SHAPES[ORDINARY_LOGITS], label_dtype="float32"),
        framework_loss="dense_cross_entropy",
        includes_fallbacks=True,
        includes_floor=True,
    ),
]

OPTION_ROWS = [
    # First, while the process is small: its baseline needs most of the memory, and MindSpore's pool returns none.
    _LANGUAGE_MODEL_HEAD,
    *(Benchmark(Case("l1", ORDINARY, dtype)) for dtype in ("float16", "bfloat16", "float64")),
    *(Benchmark(Case("l1", ORDINARY), gradients) for gradients in ("none", "both")),
    Benchmark(Case("l1", ORDINARY), interface="function"),
    Benchmark(Case("l1", ORDINARY, reduction="none")),
    Benchmark(Case("l1", ORDINARY, label_dtype="uint8")),
    Benchmark(Case("l1", ORDINARY, label_shape=(3, 1, 1))),
    Benchmark(Case("l1", ORDINARY, axis=(1, 2, 3))),
    Benchmark(Case("mse", LARGE), "none", includes_floor=True),
    Benchmark(Case("huber", LARGE), modes=("graph",)),
    Benchmark(Case("cross_entropy", (32, 10))),
    Benchmark(Case("cross_entropy", (4, 21, 256, 256))),
    Benchmark(Case("cross_entropy", (256, 50257)), modes=("graph",), includes_floor=True),
]

MEMORY_ROWS = [
    *(Benchmark(Case(loss, LARGE), framework_loss=loss) for loss in ("l1", "mse")),
    Benchmark(Case("cross_entropy", LARGE_LOGITS), framework_loss="cross_entropy"),
    _LANGUAGE_MODEL_HEAD,
]

# About 100 M elements, which a GPU reads in a third of a millisecond.
_GPU_IMAGES, _GPU_LOGITS = (512, 3, 256, 256), (4096, 32000)
GPU_ROWS = [
    *(Benchmark(Case("l1", shape), framework_loss="l1", includes_fallbacks=True) for shape in (SMALL, ORDINARY)),
    *(
        Benchmark(Case(loss, _GPU_IMAGES), framework_loss=loss, includes_fallbacks=True)
        for loss in ("l1", "mse", "huber")
    ),
    *(
        Benchmark(Case("cross_entropy", shape), framework_loss="cross_entropy", includes_fallbacks=True)
        for shape in (ORDINARY_LOGITS, _GPU_LOGITS)
    ),
]
GPU_KERNEL_CASES = [
    *(Case(loss, _GPU_IMAGES) for loss in ("l1", "mse", "huber", "bce")),
    Case("l1", _GPU_IMAGES, "float16"),
    Case("mse", _GPU_IMAGES, "bfloat16"),
    Case("mse", (256, 3, 256, 256), "float64"),
    Case("cross_entropy", _GPU_LOGITS, "bfloat16"),
    *(
        Case("cross_entropy", x)
        for x in (_GPU_LOGITS, (2048, 50257), (1024, 128256), (100_000, 1000), (16, 21, 512, 512))
    ),
]
