"""Devices, their back ends, and MindSpore's execution modes."""

import logging
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import mindspore
from mindspore import Tensor, nn

import mindspore_losses

from .._integration.environment import is_cuda_enabled

# The back ends of each device, in order of preference.
BACKENDS = {
    "CPU": ("cpu", "native", "composed"),
    "GPU": ("cuda", "native", "composed"),
    "Ascend": ("native", "composed"),
}
DEVICES = tuple(BACKENDS)
MODES = {"eager": mindspore.PYNATIVE_MODE, "graph": mindspore.GRAPH_MODE}

_PROBE = "import mindspore as ms, sys; ms.set_device(sys.argv[1]); assert float(abs(ms.Tensor([-2.0]))[0]) == 2"
_NO_BACKOFF = {"MS_DISABLE_KERNEL_BACKOFF": "1"}


def _is_plugin_loadable(device: str) -> bool:
    # MindSpore logs many warnings when the plugin is missing.
    logging.disable(logging.WARNING)
    try:
        return bool(getattr(mindspore.device_context, device.lower()).is_available())
    finally:
        logging.disable(logging.NOTSET)


def is_available(device: str) -> bool:
    """A process has one device, and a plugin may load without its hardware, so another process computes a value."""
    if device == "CPU":
        return True
    if not _is_plugin_loadable(device):
        return False
    probe = subprocess.run([sys.executable, "-c", _PROBE, device], capture_output=True, env=os.environ | _NO_BACKOFF)
    return probe.returncode == 0


def select_device(device: str) -> None:
    """On an accelerator, an op without a kernel then fails instead of running on the CPU."""
    if device != "CPU":
        os.environ.update(_NO_BACKOFF)
    mindspore.set_device(device)


def get_float_dtypes(device: str) -> tuple[str, ...]:
    """The dtypes that the package supports on a device. On a GPU, only generated kernels support bfloat16."""
    has_generated_kernels = device == "CPU" or (device == "GPU" and is_cuda_enabled())
    return ("float32", "float16", "bfloat16", "float64") if has_generated_kernels else ("float32", "float16")


def describe_dispatch(loss: nn.Cell, inputs: Sequence[Tensor | None]) -> tuple[str, dict[str, str]]:
    """The back end of this call in the current mode, and why each preferred back end of the device declined."""
    explanation = mindspore_losses.explain(loss, *inputs)
    backends = BACKENDS[mindspore.get_context("device_target")]
    return explanation.backend, {name: reason for name, reason in explanation.declined.items() if name in backends}


@contextmanager
def use_mode(mode: str) -> Iterator[None]:
    previous_mode = mindspore.get_context("mode")
    mindspore.set_context(mode=MODES[mode])
    try:
        yield
    finally:
        mindspore.set_context(mode=previous_mode)
