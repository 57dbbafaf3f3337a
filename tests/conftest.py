"""Selects the device, and parametrizes tests over modes, back ends and dtypes."""

import gc
import platform
import shutil
import sys
from collections import defaultdict
from functools import cache
from itertools import chain
from zlib import crc32

import pytest
from helpers import NATIVE_CPU_LOSSES
from hypothesis import HealthCheck, settings
from mindspore import Tensor

from mindspore_losses import L1Loss, explain
from mindspore_losses._compat.autograd import is_grad_enabled, reset_autograd_state
from mindspore_losses._integration.dispatch import clear_compile_cache, use_backends
from mindspore_losses._testing import LOSSES, devices

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@cache
def assert_backend_is_available(name):
    """Dispatch falls back silently, so without this check the tests of a broken back end would run another one."""
    for mode in devices.MODES:
        with devices.use_mode(mode), use_backends(name):
            explanation = explain(L1Loss(), Tensor([1.0, 2.0]), Tensor([0.0, 0.0]))
        assert explanation.backend == name, f"In {mode} mode the {name} back end declined: {explanation.declined}"


def require_cpu_backend():
    """Skips by platform alone. Asking the package would turn a fault in its availability check into skips."""
    if sys.platform != "linux" or platform.machine() not in ("x86_64", "aarch64"):
        pytest.skip("the cpu back end requires Linux on x86-64 or AArch64")
    if shutil.which("cc") is None and shutil.which("gcc") is None:
        pytest.skip("the cpu back end requires a C compiler at install time")
    assert_backend_is_available("cpu")


def pytest_addoption(parser):
    parser.addoption("--device", choices=devices.DEVICES, help="the device to test; by default the best one present")
    parser.addoption("--exhaustive", action="store_true", help="run every case of the slow tier, not a sample")
    parser.addoption("--shard", metavar="INDEX/COUNT", help="run every COUNT-th case of each test, and at least one")


def pytest_configure(config):
    requested = config.getoption("device")
    if requested and not devices.is_available(requested):
        raise pytest.UsageError(f"--device {requested}: MindSpore cannot compute on {requested} on this machine.")
    config.device = requested or next(filter(devices.is_available, reversed(devices.DEVICES)))
    devices.select_device(config.device)


def pytest_generate_tests(metafunc):
    device = metafunc.config.device
    choices = {
        "device": [device],
        "mode": list(devices.MODES),
        "backend": devices.BACKENDS[device],
        "dtype": devices.get_float_dtypes(device),
    }
    explicit_names = set()
    for mark in metafunc.definition.iter_markers("parametrize"):
        names = mark.args[0]
        explicit_names.update(names.replace(",", " ").split() if isinstance(names, str) else names)
    for name, values in choices.items():
        if name in metafunc.fixturenames and name not in explicit_names:
            metafunc.parametrize(name, values, indirect=name in ("mode", "backend"))


def is_slow(item, is_graph, is_fallback):
    """Graph compilation dominates the run time, so the fast tier compiles for the preferred back end only."""
    return (
        (is_graph and is_fallback)
        or (is_graph and item.get_closest_marker("slow_in_graph_mode"))
        or (is_fallback and item.get_closest_marker("slow_on_fallback_backends"))
    )


def repeats_composed_test(device, parameters):
    """Whether the test selects native for a loss that it always declines, and so runs the composed graph again."""
    name = getattr(parameters.get("case"), "loss", parameters.get("name"))
    is_declined = name in LOSSES and name not in NATIVE_CPU_LOSSES
    return device == "CPU" and parameters.get("backend") == "native" and is_declined


def is_exhaustive(item):
    """Marked so, or one of every second loss in a slow test of `parametrize_losses`. Which half depends on the test."""
    if item.get_closest_marker("sampled_loss"):
        return (crc32(item.originalname.encode()) + list(LOSSES).index(item.callspec.params["name"])) % 2 == 1
    return item.get_closest_marker("exhaustive") is not None


def sample_slow_items(items):
    """Of the slow items that differ only in mode and back end, keep one, and drop the exhaustive ones."""
    groups = defaultdict(list)
    for item in items:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        if item.get_closest_marker("slow") and ("backend" in parameters or parameters.get("name") in list(LOSSES)):
            case = item.callspec.id
            for name in ("mode", "backend"):
                case = case.replace(parameters.get(name, ""), "", 1)
            groups[f"{item.path.name} {item.originalname} {case}"].append(item)
    for key, group in groups.items():
        del group[crc32(key.encode()) % len(group)]
    omitted = set(chain(*groups.values()))
    return [item for item in items if item not in omitted and not is_exhaustive(item)]


def select_shard(items, shard_index, shard_count):
    """The shards together hold every item, and each holds a case of every test function."""
    groups = defaultdict(list)
    for item in items:
        groups[item.path, item.originalname].append(item)
    selected = set()
    for group in groups.values():
        step = min(shard_count, len(group))
        selected.update(group[shard_index % step :: step])
    return [item for item in items if item in selected]


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config, items):
    select_items(config, items)
    # pytest applies `-m` and `-k` here.
    yield
    if shard := config.getoption("shard"):
        items[:] = select_shard(items, *map(int, shard.split("/")))


def select_items(config, items):
    preferred_backend, *fallback_backends = devices.BACKENDS[config.device]
    selected_items = []
    for item in items:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        is_graph, backend = parameters.get("mode") == "graph", parameters.get("backend", preferred_backend)
        if is_slow(item, is_graph, backend in fallback_backends):
            item.add_marker(pytest.mark.slow)
        # A call that native declines runs the composed graph, so the first fall-back covers most of both.
        is_first_fallback = backend == fallback_backends[0] and parameters.get("mode") != "eager"
        if item.get_closest_marker("one_fallback"):
            is_selected = backend == preferred_backend or is_first_fallback
        else:
            is_selected = not repeats_composed_test(config.device, parameters)
        if is_selected:
            selected_items.append(item)
    items[:] = selected_items if config.getoption("exhaustive") else sample_slow_items(selected_items)


def pytest_runtest_logfinish():
    # MindSpore collects garbage before every graph compilation, which would traverse all long-lived objects each time.
    gc.collect()
    gc.freeze()


def pytest_runtest_setup(item):
    needs_cpu_backend = item.get_closest_marker("cpu_backend")
    if (needs_cpu_backend or item.get_closest_marker("cpu_only")) and item.config.device != "CPU":
        pytest.skip("the device is not the CPU")
    if needs_cpu_backend:
        require_cpu_backend()


def pytest_terminal_summary(terminalreporter, config):
    untested_devices = ", ".join(device for device in devices.DEVICES if device != config.device)
    terminalreporter.write_line(f"Tested on {config.device}. Not tested: {untested_devices}.")


@pytest.fixture
def mode(request, device):
    with devices.use_mode(request.param):
        yield request.param


@pytest.fixture
def backend(request):
    """Restricts dispatch to one back end. A call that it declines runs the composed graph."""
    if request.param == "cpu":
        require_cpu_backend()
    elif request.param == "cuda":
        assert_backend_is_available("cuda")
    with use_backends(*{request.param} - {"composed"}):
        yield request.param


@pytest.fixture
def all_modes_and_backends(mode, backend):
    """Runs a test in both modes on every back end of the device."""


@pytest.fixture
def cleared_compile_cache():
    clear_compile_cache()
    yield
    clear_compile_cache()


@pytest.fixture(autouse=True)
def clean_autograd_state():
    """An exception under an eager `grad` leaves gradient recording enabled."""
    yield
    if is_grad_enabled():
        reset_autograd_state()


@pytest.fixture(autouse=True)
def temporary_working_directory(tmp_path, monkeypatch):
    """A failed graph compilation writes files to the working directory."""
    monkeypatch.chdir(tmp_path)
