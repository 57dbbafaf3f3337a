"""The base class of every loss: its options, and the attributes that MindSpore's own classes offer to subclasses."""

import inspect
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, ClassVar

from mindspore import Tensor, nn, ops

from .._backends.codegen import define_function
from .._compat.amp import exclude_from_amp_rewrite
from .._definitions.spec import LossConfig, LossSpec
from .configuration import create_config

# The ops that LossBase creates for `get_loss`.
BASE_OPS = ("reduce_mean", "reduce_sum", "mul", "cast")


def _is_same_op(first: Any, second: Any) -> bool:
    return isinstance(first, ops.Primitive) and type(first) is type(second) and repr(first) == repr(second)


@cache
def _create_attribute_reader(names: tuple[str, ...]) -> Callable[..., dict[str, Any]]:
    """A method that shows a graph which attributes the loss depends on, so that a `Parameter` becomes an input.

    It names each one in its source, since bytecode capture does not guard an attribute that `getattr` reads.
    """
    items = ", ".join(f"{name!r}: self.{name} if hasattr(self, {name!r}) else None" for name in names)
    return define_function(["self"], [f"return {{{items}}}"], {})


@exclude_from_amp_rewrite
class Loss(nn.LossBase):
    """A Cell over a `LossSpec`. Each option is an attribute, which every call reads."""

    _spec: ClassVar[LossSpec]
    # The inputs' names in `construct`, where they differ from the spec's.
    _input_names: ClassVar[tuple[str, ...] | None] = None
    # For a class that replaces a built-in: the options that the built-in reads from its attributes. A user's subclass
    # may use the other names for its own purposes, so there those options keep their values from the constructor.
    _builtin_options: ClassVar[tuple[str, ...] | None] = None
    # The built-in's other attributes. Each is created on first use, since MindSpore has deprecated some of the ops.
    _attribute_factories: ClassVar[Mapping[str, Callable[[Any], Any]]] = {}
    _assigned_names: frozenset[str] = frozenset()
    # The methods and attributes that the built-in's `construct` calls. Once one is overridden, `_uses_hooks` is true.
    _hook_names: ClassVar[tuple[str, ...]] = ()
    _uses_hooks = False

    _is_user_class: ClassVar[bool] = False
    # The options that are read from attributes, and the values of the others.
    _attribute_options: ClassVar[tuple[str, ...]] = ()
    _fixed_options: Mapping[str, Any] = {}
    _parameter_names: ClassVar[frozenset[str]] = frozenset()
    # The other attributes that `_get_options` reads.
    _flag_names: ClassVar[tuple[str, ...]] = ()
    _read_options: ClassVar[Callable[..., dict[str, Any]]]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._is_user_class = not cls.__module__.startswith("mindspore_losses.")
        cls._uses_hooks = any(getattr(cls, x, None) is not getattr(nn.LossBase, x, None) for x in cls._hook_names)
        if hasattr(cls, "_spec"):
            if not cls._is_user_class:
                cls._parameter_names = frozenset(("reduction", *inspect.signature(cls.__init__).parameters))
            names = {x.name for x in cls._spec.options if x.name in cls._parameter_names}.difference(
                cls._attribute_factories
            )
            if cls._is_user_class:
                names = names.intersection(cls._builtin_options or ()) if cls._mimics_builtin() else names - {"dtype"}
            cls._attribute_options = tuple(sorted(names))
            cls._read_options = _create_attribute_reader(cls._attribute_options + cls._flag_names)

    @classmethod
    def _mimics_builtin(cls) -> bool:
        return cls._builtin_options is not None

    def __init__(self, reduction: str = "mean", **options: Any) -> None:
        options["reduction"] = reduction
        create_config(self._spec, type(self).__name__, options)
        super().__init__(self._get_base_reduction(reduction))
        state = self.__dict__
        state["_default_attributes"] = {name: state[name] for name in BASE_OPS}
        state["_fixed_options"] = {name: x for name, x in options.items() if name not in self._attribute_options}
        for name, value in options.items():
            if name in self._attribute_options or not (name in self._attribute_factories or hasattr(self, name)):
                nn.LossBase.__setattr__(self, name, value)

    def _get_base_reduction(self, reduction: str) -> str:
        """The reduction of `get_loss`."""
        return reduction if reduction in ("sum", "none") else "mean"

    def _validate_tensor(self, name: str, value: Any) -> Tensor | None:
        if value is not None and not isinstance(value, Tensor):
            raise TypeError(
                f"For {type(self).__name__}, '{name}' must be a Tensor or None, but got {type(value).__name__}."
            )
        return value

    def _get_options(self) -> dict[str, Any]:
        attributes = {name: getattr(self, name) for name in self._attribute_options if hasattr(self, name)}
        return {**self._fixed_options, **attributes}

    def _get_config(self, **_: Any) -> LossConfig:
        return create_config(self._spec, type(self).__name__, self._get_options(), self._input_names)

    def _get_default_attribute(self, name: str) -> Any:
        defaults = self.__dict__.setdefault("_default_attributes", {})
        if name not in defaults and name in self._attribute_factories:
            defaults[name] = self._attribute_factories[name](self)
        return defaults.get(name)

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name not in self._attribute_factories or name in self._assigned_names:
                raise
        return self._get_default_attribute(name)

    def __setattr__(self, name: str, value: Any) -> None:
        state = self.__dict__
        # A subclass with its own `construct` may store any value, so its options are validated only when used.
        if name in self._attribute_options and not self._is_user_class:
            create_config(self._spec, type(self).__name__, {name: value})
        if name in self._hook_names and "_fixed_options" in state:
            state["_uses_hooks"] = self._uses_hooks or not _is_same_op(value, self._get_default_attribute(name))
        if name in self._attribute_factories:
            # Cell refuses a child whose name `hasattr` finds.
            state["_assigned_names"] = self._assigned_names | {name}
        super().__setattr__(name, value)

    def __getstate__(self) -> tuple[Any, dict[str, Any]]:
        # MindSpore cannot pickle ops, so the default ones are left out and created again.
        base, state = super().__getstate__()
        defaults = [name for name, op in state.get("_default_attributes", {}).items() if state.get(name) is op]
        pickled_state = {name: x for name, x in state.items() if name not in (*defaults, "_default_attributes")}
        pickled_state["_primitives"] = {name: op for name, op in state["_primitives"].items() if name not in defaults}
        return base, pickled_state

    def __setstate__(self, state: tuple[Any, dict[str, Any]]) -> None:
        super().__setstate__(state)
        template = nn.LossBase()
        defaults = self.__dict__["_default_attributes"] = {name: getattr(template, name) for name in BASE_OPS}
        for name, op in defaults.items():
            if not hasattr(self, name):
                nn.LossBase.__setattr__(self, name, op)
        if "_fixed_options" not in self.__dict__:
            # Version 0.1.0 pickled every option as an attribute, and had no `dtype`.
            names = {option.name for option in self._spec.options} - {*self._attribute_options, "dtype"}
            self.__dict__["_fixed_options"] = {name: x for name, x in self.__dict__.items() if name in names}


class ReducesWithGetLoss(Loss):
    """For a built-in that reduces with `get_loss`, which reads the flags `reduce` and `average`, not `reduction`."""

    _hook_names: ClassVar[tuple[str, ...]] = ("get_loss", "get_axis", *BASE_OPS)
    _flag_names = ("reduce", "average")

    def _get_options(self) -> dict[str, Any]:
        options = super()._get_options()
        if self._uses_hooks or not self.reduce:
            return {**options, "reduction": "none"}
        return {**options, "reduction": "mean" if self.average else "sum"}

    def _update_reduction_flags(self) -> None:
        self.__dict__.update(reduce=self.reduction != "none", average=self.reduction != "sum")

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "reduction" and name in self._attribute_options:
            create_config(self._spec, type(self).__name__, {name: value})
            self._update_reduction_flags()

    def __setstate__(self, state: tuple[Any, dict[str, Any]]) -> None:
        # A pickle of version 0.1.0 holds the effective reduction in `reduction` alone.
        has_stale_flags = "_fixed_options" not in state[1] and "reduction" in state[1]
        super().__setstate__(state)
        if has_stale_flags:
            self._update_reduction_flags()
