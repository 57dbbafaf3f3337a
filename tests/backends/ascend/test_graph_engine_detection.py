"""Whatever cannot be established about the back end counts as GE. `test_ascend_matrix` checks the rules themselves."""

import mindspore as ms
import pytest

from mindspore_losses._compat import ascend

KERNEL_BY_KERNEL = {"backend": "ms_backend", "jit_level": "O0"}


@pytest.mark.parametrize(
    ("chip", "config", "is_compiling", "expected"),
    [
        ("ascend910b", KERNEL_BY_KERNEL, True, False),
        ("ascend910b", {}, False, False),
        ("ascend910b", {}, True, True),
        ("ascend910b", None, True, True),
        ("ascend910b", {"backend": "custom"}, True, True),
        ("", KERNEL_BY_KERNEL, True, True),
    ],
)
def test_unknown_state_counts_as_graph_engine(chip, config, is_compiling, expected, monkeypatch):
    monkeypatch.setattr(ascend, "get_chip", lambda: chip)
    monkeypatch.setattr(ascend, "_get_jit_config", lambda: config)
    assert ascend.may_use_graph_engine(is_compiling) == expected


def test_rank_table_selects_graph_engine_except_in_a_dynamic_cluster(monkeypatch):
    monkeypatch.setattr(ascend, "get_chip", lambda: "ascend910b")
    monkeypatch.setattr(ascend, "_get_jit_config", lambda: KERNEL_BY_KERNEL)
    monkeypatch.setenv("RANK_TABLE_FILE", "rank_table.json")
    assert ascend.may_use_graph_engine(True)
    monkeypatch.setenv("MS_ROLE", "MS_WORKER")
    assert not ascend.may_use_graph_engine(True)


def test_renamed_executor_leaves_the_options_unknown(monkeypatch):
    monkeypatch.delattr(ms._c_expression, "JitExecutor_")
    assert ascend._get_jit_config() is None
