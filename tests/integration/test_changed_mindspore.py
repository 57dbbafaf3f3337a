"""Whatever MindSpore renames or changes, results stay right: what cannot be established selects the composed graph."""

import pytest
from helpers import get_python_output

pytestmark = [pytest.mark.slow, pytest.mark.cpu_backend]

CHECK = """
def check(description):
    import mindspore_losses
    from mindspore_losses._testing import self_check

    try:
        self_check.check_behaviours()
    except BaseException as error:
        raise SystemExit(f"{description}: {error!r}")
    return mindspore_losses.explain(mindspore_losses.L1Loss(), ms.Tensor([1.0]), ms.Tensor([0.0])).backend
"""

HIDE_EACH_NAME = """
import importlib.util, sys
import mindspore as ms

def import_package(hidden_path):
    for name in [name for name in sys.modules if name.startswith("mindspore_losses")]:
        del sys.modules[name]
    directory = importlib.util.find_spec("mindspore_losses").submodule_search_locations[0]
    spec = importlib.util.spec_from_file_location("mindspore_losses._compat.probe", f"{directory}/_compat/probe.py")
    probe = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(probe)
    paths, find = [], probe.find_private_name

    def find_unless_hidden(module_name, path, default=None):
        # The generated kernel classes share one lookup.
        paths.extend([path] * (not module_name.endswith("auto_generate") or path == "Select"))
        return find(module_name, path + "_renamed" * (path == hidden_path), default)

    probe.find_private_name = find_unless_hidden
    import mindspore_losses
    return sorted(set(paths))
"""


def test_each_missing_private_name_selects_the_composed_graph(tmp_path):
    loop = """
for path in import_package(None):
    import_package(path)
    from mindspore_losses import MSELoss, explain

    loss, x, y = MSELoss("sum"), ms.Tensor([1.0, 2.0]), ms.Tensor([0.0, 1.0])
    compute_gradient = ms.grad(lambda x: loss(x * x, y))
    assert compute_gradient(x).tolist() == [4, 24], path
    assert ms.grad(lambda x: compute_gradient(x).sum())(x).tolist() == [12, 44], path
    print(path, explain(loss, x, y).backend)
"""
    (tmp_path / "script.py").write_text(HIDE_EACH_NAME + loop)
    backends = dict(line.split() for line in get_python_output("script.py").splitlines())
    assert len(backends) > 15
    assert set(backends.values()) == {"composed"}


RENAME_IN_SOURCE = """
import re, sys
from importlib.machinery import SourceFileLoader

get_code = SourceFileLoader.get_code

def get_renamed_code(loader, name):
    source = loader.get_source(name) if name in sys.argv[2:] else ""
    if not source:
        return get_code(loader, name)
    renamed, count = re.subn(rf"\\b{sys.argv[1]}\\b", sys.argv[1].upper(), source)
    assert count, name
    return compile(renamed, loader.path, "exec")

SourceFileLoader.get_code = get_renamed_code
import mindspore as ms
"""


@pytest.mark.parametrize(
    ("name", "module"),
    [("is_top_cell", "mindspore.nn.cell"), ("_pynative_forward_run", "mindspore.ops.composite.base")],
)
def test_name_that_is_read_from_the_call_stack_is_renamed(name, module, tmp_path):
    (tmp_path / "script.py").write_text(RENAME_IN_SOURCE + CHECK + "print('back end:', check('renamed'))")
    assert "back end: " in get_python_output("script.py", name, module)


def test_export_function_in_another_module_is_detected(tmp_path):
    script = "import mindspore as ms\nms.export.__globals__['__name__'] = 'mindspore.renamed'\n"
    (tmp_path / "script.py").write_text(script + CHECK + "print('back end:', check('moved'))")
    assert "back end: cpu" in get_python_output("script.py")


UNTESTED_VERSION = """
import mindspore as ms
import mindspore_losses
from mindspore_losses._compat import versions

versions.TESTED_VERSIONS.clear()
report = mindspore_losses.explain(mindspore_losses.L1Loss(), ms.Tensor([1.0]), ms.Tensor([0.0]))
print(report.backend, report.declined.get("cpu"))
"""
# Every process that starts with this module has a MindSpore that keeps the custom gradient's marker in the graph.
CHANGED_MARKER = """
from mindspore import ops

initialize = ops.Primitive.__init__
ops.Primitive.__init__ = lambda self, name: initialize(self, name.replace("InsertGradientOf", "Renamed"))
"""


def test_untested_version_runs_the_self_check_until_it_has_passed(tmp_path, monkeypatch):
    (tmp_path / "script.py").write_text(UNTESTED_VERSION)
    (tmp_path / "changed").mkdir()
    (tmp_path / "changed/sitecustomize.py").write_text(CHANGED_MARKER)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def run_script(is_changed):
        with monkeypatch.context() as context:
            if is_changed:
                context.setenv("PYTHONPATH", str(tmp_path / "changed"), prepend=":")
            return get_python_output("script.py")

    output = run_script(is_changed=True)
    assert output.startswith("composed")
    assert "failed the self-check" in output
    assert run_script(is_changed=False).startswith("cpu")
    assert run_script(is_changed=True).startswith("cpu")
