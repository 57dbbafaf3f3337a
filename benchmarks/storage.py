"""The stored results: one JSON Lines file per part, whose first line describes the machine."""

import json
from pathlib import Path
from typing import Any

RESULTS_DIRECTORY = Path(__file__).parent / "results"
Row = dict[str, Any]


def load_part(directory: Path, part: str) -> tuple[dict[str, str], list[Row]]:
    """The machine description and the rows, both empty if the part has not been measured."""
    path = directory / f"{part}.jsonl"
    machine, *rows = map(json.loads, path.read_text().splitlines() if path.exists() else ["{}"])
    return machine, rows


def save_part(directory: Path, part: str, machine: dict[str, str], rows: list[Row]) -> None:
    (directory / f"{part}.jsonl").write_text("".join(json.dumps(line) + "\n" for line in [machine, *rows]))
