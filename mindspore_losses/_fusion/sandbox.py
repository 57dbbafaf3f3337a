"""Runs a copy of a Python function in which every object that is mutable or callable is a proxy.

A function cannot simply be called on tracers: a MindSpore op that fails on one destroys the gradient tape that is being
recorded, and a side effect would happen twice. The copy must take the branches that the original takes, so each object
has exactly one proxy, which keeps `is` valid, and any operation whose result could differ raises `TraceError`.
"""

import builtins
import dis
import operator
from collections.abc import Iterator
from enum import Enum
from functools import lru_cache
from types import BuiltinFunctionType, CellType, CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any, NoReturn

from mindspore import nn

from .._compat.operators import is_mindspore_module
from .errors import TraceError
from .guards import MISSING, SCALAR_TYPES, Guards, is_scalar
from .structures import ReadOnlyDict, ReadOnlyList, reject_mutation

# These have no side effect, and do not inspect the type of their argument.
_PURE_BUILTIN_NAMES = (
    "abs all any bool dict divmod enumerate filter float int iter len list map max min next pow range reversed round "
    "set slice sorted str sum tuple zip"
)
_PURE_BUILTIN_IDS = frozenset(map(id, (*(getattr(builtins, x) for x in _PURE_BUILTIN_NAMES.split()), *SCALAR_TYPES)))
# Their `==` and `hash` run no tensor op, and a function, module or class is always true.
_DEFINITION_TYPES = (FunctionType, BuiltinFunctionType, MethodType, ModuleType, type)
_CONTAINER_TYPES = (tuple, list, dict, set, frozenset, nn.CellList, nn.SequentialCell)
# An exception handler could swallow a TraceError, a pattern sees the proxy's type, and a store would be lost.
_UNSUPPORTED_STATEMENTS = {
    **dict.fromkeys(("SETUP_FINALLY", "SETUP_WITH", "BEFORE_WITH", "PUSH_EXC_INFO"), "try or with"),
    **dict.fromkeys(("MATCH_CLASS", "MATCH_MAPPING", "MATCH_SEQUENCE"), "match"),
    **dict.fromkeys(("STORE_GLOBAL", "DELETE_GLOBAL"), "global"),
    "IMPORT_NAME": "import",
}


def _get_sandbox(proxy: "Proxy") -> "Sandbox":
    return object.__getattribute__(proxy, "sandbox")


def _get_comparable(value: Any) -> Any:
    target = get_target(value)
    if not is_scalar(target) and not isinstance(target, (Enum, *_DEFINITION_TYPES)):
        raise TraceError(f"compares a {type(target).__name__}")
    return target


def _read_items(proxy: "Proxy") -> tuple[Any, ...]:
    target = get_target(proxy)
    if not isinstance(target, _CONTAINER_TYPES):
        raise TraceError(f"reads the items of a {type(target).__name__}")
    return _get_sandbox(proxy).guards.read(tuple, target)


class Proxy:
    """Allows reading attributes and items, calling and comparing; everything else raises."""

    __slots__ = ("sandbox", "target")

    def __init__(self, sandbox: "Sandbox", target: object) -> None:
        object.__setattr__(self, "sandbox", sandbox)
        object.__setattr__(self, "target", target)

    def __getattribute__(self, name: str) -> Any:
        return _get_sandbox(self).read_attribute(get_target(self), name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return _get_sandbox(self).call(get_target(self), *args, **kwargs)

    def __eq__(self, other: object) -> bool:
        return bool(_get_comparable(self) == _get_comparable(other))

    def __hash__(self) -> int:
        return hash(_get_comparable(self))

    def __len__(self) -> int:
        return len(_read_items(self))

    def __iter__(self) -> Iterator[Any]:
        return map(_get_sandbox(self).create_proxy, _read_items(self))

    def __getitem__(self, key: Any) -> Any:
        items, sandbox, target = _read_items(self), _get_sandbox(self), get_target(self)
        if isinstance(target, dict):
            return sandbox.create_proxy(sandbox.guards.read(operator.getitem, target, _get_comparable(key)))
        return sandbox.create_proxy(items[operator.index(key)])

    def __bool__(self) -> bool:
        target = get_target(self)
        if isinstance(target, _CONTAINER_TYPES):
            return bool(_get_sandbox(self).guards.read(bool, target))
        if not isinstance(target, (nn.Cell, *_DEFINITION_TYPES)):
            raise TraceError(f"tests the truth of a {type(target).__name__}")
        return bool(target)

    def __repr__(self) -> NoReturn:
        raise TraceError(f"formats a {type(get_target(self)).__name__}")

    __setattr__ = __delattr__ = __setitem__ = __delitem__ = reject_mutation


def get_target(value: Any) -> Any:
    """The object behind a proxy, or `value` itself if it is no proxy."""
    return object.__getattribute__(value, "target") if type(value) is Proxy else value


@lru_cache(maxsize=1024)
def _find_unsupported_statement(code: CodeType) -> tuple[str, int] | None:
    """A statement of `code` or of its nested functions that a copy could run differently, and its line."""
    line = code.co_firstlineno
    for instruction in dis.get_instructions(code):
        line = instruction.starts_line or line
        if instruction.opname == "STORE_DEREF" and instruction.argval in code.co_freevars:
            return "nonlocal", line
        if instruction.opname in _UNSUPPORTED_STATEMENTS:
            return _UNSUPPORTED_STATEMENTS[instruction.opname], line
    nested = (_find_unsupported_statement(item) for item in code.co_consts if isinstance(item, CodeType))
    return next(filter(None, nested), None)


class _Globals(dict[str, Any]):
    """The globals of a copied function. Only those that it reads get a proxy and a guard."""

    def __init__(self, sandbox: "Sandbox", source: dict[str, Any]) -> None:
        super().__init__(__builtins__={}, __name__=source.get("__name__"))
        self._sandbox, self._source = sandbox, source

    def __missing__(self, name: str) -> Any:
        value = self._sandbox.guards.read(dict.get, self._source, name, MISSING)
        return self._sandbox.create_proxy(vars(builtins)[name] if value is MISSING else value)


def is_sandboxed(frame: FrameType) -> bool:
    return type(frame.f_globals) is _Globals


def _get_dict_items(value: dict[Any, Any]) -> tuple[Any, ...]:
    return tuple(value.items())


class Sandbox:
    """The proxies and the guards of one trace. A subclass decides what may be called."""

    def __init__(self, guards: Guards) -> None:
        self.guards = guards
        # Each entry holds its target too, so that the id is not reused.
        self._proxies: dict[int, tuple[Any, Any]] = {}

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Call a substitute or a copy of `function`. The arguments are tracers, scalars and proxies."""
        raise NotImplementedError

    def create_proxy(self, value: Any) -> Any:
        if is_scalar(value) or id(value) in _PURE_BUILTIN_IDS:
            return value
        if id(value) not in self._proxies:
            self._proxies[id(value)] = (value, self._wrap_object(value))
        return self._proxies[id(value)][1]

    def _wrap_object(self, value: Any) -> Any:
        value_type = type(value)
        if value_type is tuple:
            items = tuple(map(self.create_proxy, value))
            return value if all(map(operator.is_, items, value)) else items
        if value_type is list:
            return ReadOnlyList(map(self.create_proxy, self.guards.read(tuple, value)))
        if value_type is dict:
            return ReadOnlyDict(map(self.create_proxy, self.guards.read(_get_dict_items, value)))
        is_immutable = value_type is range or (value_type is slice and all(map(is_scalar, value.__reduce__()[1])))
        return value if is_immutable or value is Ellipsis else Proxy(self, value)

    def read_attribute(self, target: Any, name: str) -> Any:
        is_super = type(target) is super
        owner, instance = (target.__self_class__, target.__self__) if is_super else (type(target), target)
        descriptor = getattr(owner, name, None)
        if isinstance(descriptor, property) and not is_mindspore_module(getattr(descriptor.fget, "__module__", None)):
            if instance is not target:
                raise TraceError(f"reads the property {name!r} through super()")
            # A property may compute with tensors.
            return self.call(self.guards.read(getattr, owner, name).fget, self.create_proxy(target))
        value = self.guards.read(getattr, target, name, MISSING)
        if value is MISSING:
            raise AttributeError(f"{owner.__name__} has no attribute {name!r}")
        return self.create_proxy(value)

    def call_copy(self, function: FunctionType, *args: Any, **kwargs: Any) -> Any:
        read, is_fixed = self.guards.read, is_mindspore_module(function.__globals__.get("__name__"))
        code, defaults, keyword_defaults = (
            getattr(function, name) if is_fixed else read(getattr, function, name)
            for name in ("__code__", "__defaults__", "__kwdefaults__")
        )
        if found := _find_unsupported_statement(code):
            error = TraceError(f"has a {found[0]} statement")
            error.location = None if is_fixed else (code.co_filename, found[1])
            raise error
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))

        def create_super_proxy(*super_args: Any) -> Any:
            owner, instance = super_args or (cells["__class__"].cell_contents, args[0])
            return Proxy(self, super(get_target(owner), get_target(instance)))

        scope = _Globals(self, function.__globals__)
        scope["super"] = create_super_proxy
        closure = tuple(CellType(self.create_proxy(read(getattr, cell, "cell_contents"))) for cell in cells.values())
        copy = FunctionType(code, scope, None, self.create_proxy(defaults), closure)
        copy.__kwdefaults__ = keyword_defaults and dict(self.create_proxy(keyword_defaults))
        return copy(*args, **kwargs)
