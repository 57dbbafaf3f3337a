"""The base classes: `Loss` for all losses, and `RegressionLoss` for those that are one elementwise formula."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeAlias

import mindspore
from mindspore import Tensor

from ._api.configuration import create_config
from ._api.docstrings import expand_docstring
from ._api.loss import Loss
from ._api.signatures import with_optional_inputs
from ._definitions.regression import CUSTOM, ERROR_FUNCTIONS
from ._definitions.spec import LossConfig, LossSpec
from ._fusion.formulas import create_builtin_formula, get_formula_trace
from ._integration.dispatch import apply_loss

__all__ = ["Axis", "DType", "Loss", "RegressionLoss", "with_optional_inputs"]

Axis = int | Sequence[int] | None
DType: TypeAlias = mindspore.dtype.Type


@expand_docstring
class RegressionLoss(Loss):
    """The base class that turns an elementwise formula into a loss. Subclass it and define `formula`.

        ℓ = self.formula(logits − labels, logits, labels)

    Args:
        {reduction}
        {regression_options}

    Inputs:
        {regression_inputs}

    {regression_result}

    Example:
        >>> class CubicLoss(RegressionLoss):
        ...     def formula(self, error, logits, labels):
        ...         return abs(error) ** 3
        >>> print(CubicLoss("sum")(Tensor([1.0, 0.0]), Tensor([0.0, 2.0])))
        9.0
    """

    _spec = CUSTOM
    # The spec that takes the place of `_spec` where `formula` is overridden, and its further options.
    _custom_spec: ClassVar[LossSpec] = CUSTOM
    _custom_options: ClassVar[dict[str, Any]] = {}
    # The `formula` method that `_spec` implements.
    _builtin_formula: ClassVar[Callable[..., Tensor] | None] = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        if vars(cls).get("_spec") in ERROR_FUNCTIONS:
            cls.formula = cls._builtin_formula = create_builtin_formula(cls._spec)  # type: ignore[method-assign]
        super().__init_subclass__(**kwargs)

    @classmethod
    def _mimics_builtin(cls) -> bool:
        return super()._mimics_builtin() and cls.formula is cls._builtin_formula

    def __init__(
        self, reduction: str = "mean", *, axis: Axis = None, across_ranks: bool = False, dtype: DType | None = None
    ) -> None:
        super().__init__(reduction, axis=axis, across_ranks=across_ranks, dtype=dtype)

    def formula(self, error: Tensor, logits: Tensor, labels: Tensor) -> Tensor:
        """The loss of each element. `error` is logits − labels; all three are float32, or all float64."""
        raise NotImplementedError(f"{type(self).__name__} must define formula(self, error, logits, labels).")

    def _get_config(self, **_: Any) -> LossConfig:
        formula = self.formula
        if getattr(formula, "__func__", formula) is type(self)._builtin_formula:
            return super()._get_config()
        options = {**self._get_options(), **self._custom_options, "formula": get_formula_trace(self).formula}
        return create_config(self._custom_spec, type(self).__name__, options, self._input_names)

    def _describe_unfused(self) -> list[str]:
        """For `explain`."""
        is_builtin = getattr(self.formula, "__func__", None) is type(self)._builtin_formula is not None
        reason = None if is_builtin else get_formula_trace(self).reason
        return [reason] if reason else []

    @with_optional_inputs
    def construct(
        self, logits: Tensor, labels: Tensor, weight: Tensor | None = None, mask: Tensor | None = None
    ) -> Tensor:
        return apply_loss(self, logits, labels, weight, mask)
