"""The hardware and the package versions that a report was made with."""

import os
import platform
import re
import sys
from importlib.metadata import distributions
from itertools import islice
from pathlib import Path

import mindspore
import psutil

_PACKAGES = ("mindspore-losses", "mindspore", "numpy", "llvmlite")


def describe_hardware() -> dict[str, str]:
    is_linux = sys.platform == "linux"
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) if is_linux else []
    return {
        "device": mindspore.get_context("device_target"),
        "processor": models[0] if models else platform.processor() or platform.machine(),
        "cores": str(len(os.sched_getaffinity(0)) if is_linux else psutil.cpu_count()),
        "memory": f"{psutil.virtual_memory().total / 2**30:.0f} GiB",
        "system": f"{platform.system()} {platform.machine()}",
    }


def get_versions() -> dict[str, str]:
    # Of several installs of a package, Python imports the first.
    package_versions = {name: match.version for name in _PACKAGES for match in islice(distributions(name=name), 1)}
    return {"python": platform.python_version(), **package_versions}


def describe_machine() -> dict[str, str]:
    return describe_hardware() | get_versions()
