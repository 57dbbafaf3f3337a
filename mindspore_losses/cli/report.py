"""The output of the commands."""

import json
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from rich import box, progress
from rich.console import Console
from rich.table import Table

from .._testing import machine

_Item = TypeVar("_Item")


def print_line(text: object) -> None:
    # Wide enough that no table row wraps, so that the output can be pasted into a report.
    Console(markup=False, highlight=False, emoji=False, width=400).print(text)


def exit_with_error(message: str, status: int = 2) -> NoReturn:
    print(f"Error: {message}", file=sys.stderr)
    raise SystemExit(status)


def track_progress(items: Sequence[_Item], description: str) -> Iterable[_Item]:
    # Without auto_refresh, no rendering thread runs during a measurement.
    console = Console(stderr=True)
    bar = progress.Progress(console=console, auto_refresh=False, transient=True, disable=not console.is_terminal)
    with bar:
        yield from bar.track(items, description=description)


def print_machine() -> None:
    for properties in (machine.describe_hardware(), machine.get_versions()):
        print_line(", ".join(f"{name} {value}" for name, value in properties.items()))


def print_declined_backends(declined_by_mode: Iterable[tuple[str, Mapping[str, str]]]) -> None:
    """Print each distinct reason once."""
    lines = (
        f"In {mode} mode the {backend} back end declined: {reason}"
        for mode, declined in declined_by_mode
        for backend, reason in declined.items()
    )
    for line in dict.fromkeys(lines):
        print_line(line)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[str]], text_column_count: int) -> None:
    """Print a Markdown table. The columns after the first `text_column_count` are right-aligned."""
    table = Table(box=box.MARKDOWN)
    for index, column in enumerate(columns):
        table.add_column(column, justify="left" if index < text_column_count else "right")
    for row in rows:
        table.add_row(*row)
    print_line(table)


def require_writable(path: Path | None) -> None:
    """Exit before the measurements start if they could not be saved."""
    if path is not None and not (path.parent.is_dir() and os.access(path if path.exists() else path.parent, os.W_OK)):
        exit_with_error(f"Cannot write {path}: its directory is missing or read-only.")


def write_json(path: Path | None, results: list[dict[str, Any]]) -> None:
    if path is not None:
        path.write_text(json.dumps({"machine": machine.describe_machine(), "results": results}, indent=1) + "\n")
