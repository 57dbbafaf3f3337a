"""`patch`, `unpatch` and `mindspore-losses run`."""

import json
import sys
from pathlib import Path

import pytest
from helpers import FunctionCell, assert_close, make_tensor, run_python
from mindspore import mint, nn, ops

import mindspore_losses as losses
from mindspore_losses import functional

BUILTIN_L1_LOSS = nn.L1Loss
BUILTIN_L1_FUNCTION = ops.l1_loss


def get_counterparts():
    """{id of a MindSpore loss: its replacement}, found by name."""
    packages = [
        (losses, nn),
        (functional, ops),
        (losses.mint.nn, mint.nn),
        (losses.mint.nn.functional, mint.nn.functional),
    ]
    return {
        id(getattr(builtin_module, name)): getattr(module, name)
        for module, builtin_module in packages
        for name in module.__all__
        if callable(getattr(builtin_module, name, None))
    }


def test_patch_replaces_and_restores_every_alias():
    counterparts = get_counterparts()
    aliases = [
        (module, name, value)
        for module_name, module in list(sys.modules.items())
        # The generated bindings of the primitives are not patched.
        if module_name.startswith("mindspore.") and "auto_generate" not in module_name
        for name, value in vars(module).items()
        if id(value) in counterparts
    ]
    module_names = {module.__name__ for module, _, _ in aliases}
    assert module_names >= {"mindspore.ops.functional", "mindspore.nn.loss.loss"}
    with losses.patch():
        assert [(module, name) for module, name, value in aliases if getattr(module, name) is value] == []
        assert all(getattr(module, name) is counterparts[id(value)] for module, name, value in aliases)
    assert all(getattr(module, name) is value for module, name, value in aliases)


def test_nested_patch_restores_originals():
    first = losses.patch()
    with losses.patch():
        pass
    assert nn.L1Loss is nn.loss.loss.L1Loss is losses.L1Loss
    first.undo()
    assert nn.L1Loss is nn.loss.loss.L1Loss is BUILTIN_L1_LOSS
    losses.patch()
    losses.patch()
    losses.unpatch()
    assert nn.L1Loss is nn.loss.loss.L1Loss is BUILTIN_L1_LOSS
    assert ops.l1_loss is BUILTIN_L1_FUNCTION


def call_ops_mse_loss(x, y):
    return ops.mse_loss(x, y)


def call_functional_mse_loss(x, y):
    return ops.functional.mse_loss(x, y)


def test_patched_names_compute_with_replacements(mode):
    with losses.patch():
        from mindspore.nn.loss.loss import L1Loss

        class Subclass(L1Loss):
            pass

        for loss in (
            L1Loss(),
            Subclass(),
            nn.L1Loss(),
            FunctionCell(call_ops_mse_loss),
            FunctionCell(call_functional_mse_loss),
        ):
            # The built-ins wrap around in uint8.
            assert_close(loss(make_tensor([0], "uint8"), make_tensor([1], "uint8")), 1, dtype="float32")


def test_class_imported_before_patch_still_works():
    builtin_mint_class = mint.nn.BCELoss
    with losses.patch():
        assert_close(BUILTIN_L1_LOSS("sum")(make_tensor([1, 2]), make_tensor([0, 0])), 3)
        assert_close(builtin_mint_class()(make_tensor([0.5, 0.5]), make_tensor([1, 0])), 0.693147)


@pytest.mark.parametrize("name", ["DiceLoss", "FocalLoss", "HingeEmbeddingLoss"])
def test_losses_without_counterpart_are_unchanged(name, mode):
    x, y = make_tensor([[0.2, 0.8], [0.6, 0.4]]), make_tensor([[0, 1], [1, 0]])
    if name == "FocalLoss":
        y = make_tensor([[0], [1]], "int32")
    loss_class = getattr(nn, name)
    expected = loss_class()(x, y)
    with losses.patch():
        assert getattr(nn, name) is loss_class
        assert_close(loss_class()(x, y), expected)


PROGRAM = """
import atexit, json, pickle, sys
import mindspore as ms
from mindspore import nn

class Net(nn.Cell):
    def construct(self, x, y):
        return getattr(nn, "L1Loss")()(x, y)

class Saved:
    pass

if __name__ == "__main__":
    ms.set_context(mode=ms.GRAPH_MODE)
    print(json.dumps([sys.argv, sys.path[0], __file__, __package__, __spec__ and __spec__.name]))
    atexit.register(lambda: print(len(pickle.dumps(Saved()))))
    print(float(Net()(ms.Tensor([0], ms.uint8), ms.Tensor([1], ms.uint8))))
    sys.exit(7)
"""


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    "program",
    [["my project/train.py"], pytest.param(["-m", "package"], marks=pytest.mark.slow)],
    ids=["script", "module"],
)
def test_run_matches_python(program):
    for path in map(Path, ("my project/train.py", "package/__main__.py")):
        path.parent.mkdir()
        path.write_text(PROGRAM, encoding="utf-8-sig", newline="\r\n")
    arguments = [*program, "--help", "--", "-m", "two words"]
    plain, patched = run_python(*arguments), run_python("-m", "mindspore_losses", "run", *arguments)
    assert (plain.returncode, patched.returncode) == (7, 7), patched.stderr
    plain_lines, patched_lines = plain.stdout.splitlines(), patched.stdout.splitlines()
    assert json.loads(patched_lines[0]) == json.loads(plain_lines[0])
    assert patched_lines[1:] == ["1.0", plain_lines[2]]
    (notice,) = (line for line in patched.stderr.splitlines() if line.startswith("mindspore-losses: replaced"))
    assert "L1Loss" in notice
    assert "cross_entropy" in notice


SPAWNING_PROGRAM = """
import multiprocessing
from mindspore.nn import L1Loss

def get_module_name():
    return L1Loss.__module__

if __name__ == "__main__":
    for method in ("spawn", "forkserver"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            print(pool.apply_async(get_module_name).get(300))
"""


@pytest.mark.slow
def test_run_patches_spawned_children():
    Path("spawning.py").write_text(SPAWNING_PROGRAM)
    result = run_python("-m", "mindspore_losses", "run", "spawning.py")
    assert result.stdout.split() == ["mindspore_losses.regression"] * 2, result.stderr


@pytest.mark.slow
def test_run_propagates_exception():
    Path("failing.py").write_text("raise KeyError('from the script')")
    result = run_python("-m", "mindspore_losses", "run", "failing.py")
    assert (result.returncode, result.stderr.splitlines()[-1]) == (1, "KeyError: 'from the script'")


@pytest.mark.parametrize("program", [["missing.py"], ["-m", "missing"], ["-m", "missing.child"], ["-m", "email"]])
def test_run_reports_missing_program(program, monkeypatch, capsys):
    from mindspore_losses.cli import main

    monkeypatch.setattr(sys, "argv", ["mindspore-losses", "run", *program])
    monkeypatch.setattr(sys, "path", list(sys.path))
    # Leaving `unpatch()` restores the state before the call, which undoes the patch that `run` applies.
    with losses.unpatch(), pytest.raises(SystemExit) as exit_info:
        main()
    assert exit_info.value.code == 2
    assert program[-1] in capsys.readouterr().err


@pytest.mark.slow
def test_patch_adds_class_that_mindspore_removed():
    script = """
from mindspore import nn
del nn.RMSELoss, nn.loss.RMSELoss, nn.loss.loss.RMSELoss
import mindspore_losses
with mindspore_losses.patch():
    print(hasattr(nn, "RMSELoss"))
print(hasattr(nn, "RMSELoss"))
"""
    assert run_python("-c", script).stdout.split() == ["True", "False"]
