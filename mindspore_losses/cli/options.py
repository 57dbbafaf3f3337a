"""The options that `bench` and `check` share."""

from collections.abc import Iterable
from enum import Enum
from pathlib import Path
from typing import Annotated, Any

import typer

from .._testing import LOSSES, devices
from .report import exit_with_error


def create_choice_type(values: Iterable[str]) -> Any:
    """The type of an option that accepts one of `values`."""
    return Enum("Choice", {value: value for value in values}, type=str)


def get_selected_values(options: list[Any] | None, default: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(option.value for option in options)) if options else list(default)


LossName: Any = create_choice_type([*LOSSES, "all"])
ModeName: Any = create_choice_type(devices.MODES)
DtypeName: Any = create_choice_type(devices.get_float_dtypes("CPU"))
DeviceName: Any = create_choice_type(devices.DEVICES)

Losses = Annotated[
    list[LossName] | None, typer.Option(metavar="NAME", help=f"Repeatable: {', '.join(LOSSES)}, or all.")
]
Modes = Annotated[list[ModeName] | None, typer.Option(help="Repeatable. By default both.")]
Dtypes = Annotated[list[DtypeName] | None, typer.Option(metavar="NAME", help="Repeatable: a float dtype.")]
Device = Annotated[DeviceName, typer.Option(case_sensitive=False, metavar="CPU|GPU|Ascend", help="Where to run.")]
JsonFile = Annotated[Path | None, typer.Option("--json", dir_okay=False, help="Also write the results to this file.")]


def get_loss_names(options: list[Any] | None, default: Iterable[str]) -> list[str]:
    names = get_selected_values(options, default)
    return list(LOSSES) if "all" in names else names


def select_device(device: str, dtypes: list[str]) -> None:
    if not devices.is_available(device):
        exit_with_error(f"MindSpore cannot compute on {device} on this machine.")
    if unsupported_dtypes := [dtype for dtype in dtypes if dtype not in devices.get_float_dtypes(device)]:
        exit_with_error(f"{unsupported_dtypes[0]} is not supported on {device}.")
    devices.select_device(device)
