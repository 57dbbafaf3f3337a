"""The process's Ascend chip, and the back end that MindSpore will compile a graph with. Neither has a public query."""

import os
from collections.abc import Mapping
from functools import cache

import mindspore

from .probe import find_private_name

_get_device_context = find_private_name("mindspore._c_expression", "MSContext.get_instance")


@cache
def get_chip() -> str:
    """MindSpore's name of the chip, such as "ascend910" for the 910A, or "" if it is unknown."""
    return getattr(_get_device_context and _get_device_context(), "get_ascend_soc_version", str)()


def _get_jit_config() -> Mapping[str, str] | None:
    """The options of the graph that is being compiled, or None before MindSpore 2.8."""
    try:
        return mindspore._c_expression.JitExecutor_.get_instance().get_jit_config()
    except AttributeError:
        return None


def may_use_graph_engine(is_compiling: bool) -> bool:
    """False only if the graph is certain to run kernel by kernel. Without `is_compiling`, for a Cell in graph mode.

    The rules are those of `MsContext::GetJitLevel`, `ParseBackendJitConfig` and `GetBackendType`.
    """
    config, chip = _get_jit_config(), get_chip()
    has_rank_table = os.environ.get("RANK_TABLE_FILE") or os.environ.get("MINDSPORE_HCCL_CONFIG_PATH")
    has_dynamic_cluster = os.environ.get("MS_ROLE") or os.environ.get("MS_SCHED_HOST")
    if config is None or not chip or (is_compiling and not config) or (has_rank_table and not has_dynamic_cluster):
        return True
    backend = config.get("backend") if is_compiling else None
    if backend:
        return backend != "ms_backend"
    level = mindspore.get_context("jit_level")
    if "O2" in (level, config.get("jit_level")):
        return True
    # On a 910A, `jit` without a back end ignores the process's level.
    return chip == "ascend910" and (backend == "" or not level)
