"""Keeps traces while their guards hold, and bounds the time that is spent on tracing."""

from collections.abc import Callable, Hashable
from typing import Any

from .program import Program

_MAX_KEY_COUNT = 64
_MAX_PROGRAMS_PER_KEY = 4
# A trace costs as much as hundreds of small calls. After this many, each further one has to be earned by calls.
_MAX_TRACE_CREDIT = 32
_CREDIT_PER_HIT, _CREDIT_PER_MISS = 1 / 16, 1 / 256


class ProgramCache:
    def __init__(self) -> None:
        self._programs: dict[Hashable, tuple[Program, ...]] = {}
        self._credit = float(_MAX_TRACE_CREDIT)

    def find_program(self, key: Hashable, create_program: Callable[[], Program]) -> Program | None:
        """None if shapes or Python values change so often that tracing each would be slower than not fusing."""
        programs = self._programs.get(key, ())
        for program in programs:
            if program.guards.are_current():
                self._credit = min(self._credit + _CREDIT_PER_HIT, _MAX_TRACE_CREDIT)
                return program
        if self._credit < 1:
            self._credit += _CREDIT_PER_MISS
            return None
        self._credit -= 1
        program = create_program()
        # Other threads may read the old dict meanwhile.
        others = [item for item in self._programs.items() if item[0] != key][1 - _MAX_KEY_COUNT :]
        self._programs = dict([*others, (key, (program, *programs)[:_MAX_PROGRAMS_PER_KEY])])
        return program


class _InstanceCaches(dict[Any, Any]):
    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle or a deep copy of the instance gets an empty dict."""
        return dict, ()


def get_instance_caches(instance: Any) -> dict[Any, Any]:
    """A dict that lives as long as `instance`, even if its values refer to the instance."""
    caches = vars(instance).get("_trace_caches")
    if type(caches) is not _InstanceCaches:
        caches = vars(instance)["_trace_caches"] = _InstanceCaches()
    return caches
