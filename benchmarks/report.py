"""Makes the tables and plots in `benchmarks/results` from the measurements that are stored there."""

import json
from collections.abc import Iterable, Sequence
from math import prod
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt

RESULTS = Path(__file__).parent / "results"
Row = dict[str, Any]

STYLES = {
    "ours, graph": ("tab:blue", "-"),
    "ours, eager": ("tab:blue", "--"),
    "built-in, graph": ("tab:red", "-"),
    "built-in, eager": ("tab:red", "--"),
    "torch.compile": ("tab:orange", "-"),
    "PyTorch": ("tab:orange", "--"),
    "JAX": ("tab:green", "-"),
}
PEERS = ("torch.compile", "PyTorch", "JAX")
LIMIT = "reading the inputs"


def load(part: str) -> tuple[str, list[Row]]:
    machine, *rows = map(json.loads, (RESULTS / f"{part}.jsonl").read_text().splitlines())
    return ", ".join(f"{name} {value}" for name, value in machine.items()) + ".", rows


def milliseconds(row: Row, contender: str) -> float:
    return 1e3 * row["times"][contender]["median"]


def ratio(row: Row, slower: str, faster: str) -> float:
    return milliseconds(row, slower) / milliseconds(row, faster)


def cell(row: Row, contender: str) -> str:
    if contender not in row["times"]:
        return ""
    median, spread = float(f"{milliseconds(row, contender):.3g}"), row["times"][contender]["spread"]
    return f"{median:g} ±{spread / 2:.0%}"


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]], note: str = "") -> str:
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in [header, ["---"] * len(header), *rows]]
    return "\n\n".join(filter(None, [f"## {title}", note, "\n".join(lines)]))


def contest_table(title: str, rows: list[Row], labels: list[str], note: str, extra: Sequence[str] = ()) -> str:
    body = []
    for label, row in zip(labels, rows, strict=True):
        fastest = min(PEERS, key=lambda peer, row=row: milliseconds(row, peer))
        gains = [
            " / ".join(f"{ratio(row, rival.format(mode), f'ours, {mode}'):.{digits}f}x" for mode in ("graph", "eager"))
            for rival, digits in (("built-in, {}", 1), (fastest, 2))
        ]
        body.append([label, *(cell(row, name) for name in [*STYLES, *extra]), *gains])
    return table(title, ["", *STYLES, *extra, "against the built-in", "against the fastest peer"], body, note)


def baseline_table(title: str, rows: list[Row], note: str) -> str:
    body = [
        [
            row["work"],
            row["mode"],
            row["path"],
            row["baseline"],
            cell(row, "baseline"),
            cell(row, "ours"),
            f"{ratio(row, 'baseline', 'ours'):.1f}x",
        ]
        for row in rows
    ]
    return table(title, ["work", "mode", "path", "baseline", "baseline ms", "ours ms", "speed-up"], body, note)


def labels_of(rows: list[Row]) -> list[str]:
    return [f"{row['loss']}, {prod(row['shape']):,}" for row in rows]


def tables() -> Iterable[str]:
    machine, rows = load("losses")
    with_gradient, values = ([row for row in rows if row["gradient"] == wanted] for wanted in (True, False))
    yield contest_table("Value and gradient", with_gradient, labels_of(with_gradient), machine)
    limit = 8 * prod(values[-1]["shape"]) / milliseconds(values[-1], LIMIT) / 1e6
    yield contest_table(
        "Value alone", values, labels_of(values), f"The largest inputs were read at {limit:.0f} GB/s.", [LIMIT]
    )
    _, large = load("memory")
    body = [
        [label + ", value alone" * (not row["gradient"]), *(f"{row['peak_bytes'][name] / 1e6:.1f}" for name in STYLES)]
        for label, row in zip(labels_of(large), large, strict=True)
    ]
    yield table("Peak memory beyond the inputs, MB", ["", *STYLES], body)
    machine, rows = load("training")
    yield contest_table("Training steps", rows, [row["net"] for row in rows], machine)
    machine, rows = load("features")
    yield baseline_table("Losses and options", rows, machine)
    machine, rows = load("overhead")
    names = ["ours", "built-in", "single op", "ours, empty cache"]
    yield table(
        "Fixed costs", ["", *names], [[row["work"], *(cell(row, name) for name in names)] for row in rows], machine
    )
    machine, rows = load("sweep")
    rows.sort(key=lambda row: ratio(row, "baseline", "ours"))
    summary = f"The median speed-up of {len(rows)} cases is {ratio(rows[len(rows) // 2], 'baseline', 'ours'):.1f}x."
    yield baseline_table("The sweep's ten worst", rows[:10], f"{machine} {summary}")


def plot_scaling(rows: list[Row]) -> None:
    figure, panels = plt.subplots(2, 3, figsize=(12, 7), sharex=True, sharey=True, layout="constrained")
    works = dict.fromkeys((row["loss"], row["gradient"]) for row in rows)
    for axes, work in zip(panels.flat, works, strict=True):
        series = [row for row in rows if (row["loss"], row["gradient"]) == work]
        for name, (color, line) in (STYLES | ({} if work[1] else {LIMIT: ("black", ":")})).items():
            times = [milliseconds(row, name) for row in series]
            axes.loglog([prod(row["shape"]) for row in series], times, line, color=color, label=name)
        axes.set_title(f"{work[0]}: {'value and gradient' if work[1] else 'value alone'}")
        axes.grid(alpha=0.3)
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=8, frameon=False)
    figure.supxlabel("elements")
    figure.supylabel("milliseconds")
    figure.savefig(RESULTS / "scaling.png")


def plot_headline(rows: list[Row]) -> None:
    rows = [row for row in rows if row["gradient"] and 20e6 < prod(row["shape"]) < 40e6]
    figure, panels = plt.subplots(1, len(rows), figsize=(12, 3.2), sharey=True, layout="constrained")
    for axes, row in zip(panels, rows, strict=True):
        times = [milliseconds(row, name) for name in STYLES]
        axes.bar_label(axes.barh(list(STYLES), times, color=[color for color, _ in STYLES.values()]), fmt=" %.0f")
        axes.set(title=f"{row['loss']}, {prod(row['shape']) / 1e6:.0f} M", xlim=(0, 1.3 * max(times)), xticks=[])
    panels[0].invert_yaxis()
    figure.supxlabel("milliseconds for the value and the gradient; shorter is better")
    figure.savefig(RESULTS / "headline.png")


def main() -> None:
    introduction = (
        "# Results\n\nWritten by `benchmarks/run.py`; [the performance page](../../docs/performance.md) has the method."
        " Times are medians in milliseconds, ± half the interquartile range. A pair of ratios is graph / eager."
        "\n\n![Time against size](scaling.png)"
    )
    (RESULTS / "README.md").write_text("\n\n".join([introduction, *tables()]) + "\n")
    _, rows = load("losses")
    plot_scaling(rows)
    plot_headline(rows)


if __name__ == "__main__":
    main()
