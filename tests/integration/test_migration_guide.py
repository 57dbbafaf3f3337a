"""Evaluates the expressions in the tables of docs/migration.md, and compares them with both result columns."""

import builtins
import pickle
import re
from functools import partial

import mindspore as ms
import numpy as np
import pytest
from helpers import ROOT, make_tensor

import mindspore_losses as losses

PAGE = (ROOT / "docs/migration.md").read_text(encoding="utf-8").partition("## Every deliberate difference")[2]
ROWS = re.findall(r"^\| `(.+)` \| (.+) \| (.+) \|$", PAGE, re.MULTILINE)
DTYPES = {
    "f16": "float16",
    "bf16": "bfloat16",
    "f32": "float32",
    "f64": "float64",
    "c64": "complex64",
    "u8": "uint8",
    "i32": "int32",
    "i64": "int64",
}
NOTATION = {
    **{name: partial(make_tensor, dtype=dtype) for name, dtype in DTYPES.items()},
    "full": np.full,
    "inf": np.inf,
    "nan": np.nan,
    "grad": ms.grad,
    "vmap": ms.vmap,
    "pickle": pickle,
}


def convert_to_array(value):
    if isinstance(value, list):
        return np.array([convert_to_array(item) for item in value])
    return np.array(np.real(value.asnumpy() if isinstance(value, ms.Tensor) else value), np.float64)


def assert_evaluates_to(expression, cell, scope):
    if cell.endswith(("Error", "Warning")):
        with pytest.raises(getattr(builtins, cell, None) or getattr(losses, cell)):
            convert_to_array(eval(expression, {**scope, **NOTATION}))
        return
    actual, expected = convert_to_array(eval(expression, {**scope, **NOTATION})), np.array(eval(cell, dict(NOTATION)))
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=1e-3)


def test_every_table_row_is_parsed():
    assert len(ROWS) == len(re.findall(r"^\| (?!Expression)", PAGE, re.MULTILINE)) > 0


@pytest.mark.cpu_only
@pytest.mark.skipif(ms.__version__ != "2.10.0", reason="the column describes MindSpore 2.10.0")
@pytest.mark.parametrize("mode", ["eager"], indirect=True)
@pytest.mark.parametrize(("expression", "cell"), [row[:2] for row in ROWS if not row[1].startswith("undefined")])
def test_builtin_column(expression, cell, mode):
    assert_evaluates_to(expression, cell, {**vars(ms.nn), "mint": ms.mint})


@pytest.mark.cpu_backend
@pytest.mark.parametrize("mode", ["eager"], indirect=True)
@pytest.mark.parametrize(("expression", "cell"), [row[::2] for row in ROWS])
def test_replacement_column(expression, cell, mode):
    assert_evaluates_to(expression, cell, vars(losses))
