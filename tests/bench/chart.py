"""Turns the JSON of one or more benchmark runs into the chart and the tables of docs/performance.md.

python tests/bench/chart.py docs/figures/speed.svg run1.json run2.json run3.json
"""

import json
import sys
from pathlib import Path
from statistics import median
from typing import Any

import matplotlib.pyplot as plt

Row = dict[str, Any]


def median_rows(paths: list[str]) -> tuple[str, list[Row]]:
    """The GPU's name, and each workload with the median of every figure."""
    runs = [json.loads(Path(path).read_text()) for path in paths]
    rows = []
    for same in zip(*(run["rows"] for run in runs), strict=True):
        numbers = {key: median(row[key] for row in same) for key in same[0] if key not in ("id", "name")}
        rows.append(same[0] | numbers)
    return runs[0]["gpu"], rows


def cell(microseconds: float) -> str:
    digits = 2 if microseconds < 10 else 1 if microseconds < 1000 else 0
    return f"{microseconds:,.{digits}f}" if microseconds else ""


def table(rows: list[Row]) -> str:
    lines = ["| Workload | Serial | Chain | Auto | TB/s | Limit | Auto / limit | Host |"]
    lines.append("|---|" + "--:|" * 7)
    for row in rows:
        times = [cell(row[key]) for key in ("serial_us", "chain_us", "auto_us")]
        against = [f"{row['tb_per_s']:.2f}", cell(row["limit_us"]), f"{row['auto_us'] / row['limit_us']:.2f}"]
        cells = [row["name"], *times, *against, cell(row["host_us"])]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def chain_table(rows: list[Row]) -> str:
    lines = ["| Workload | Chain | Its limit |", "|---|--:|--:|"]
    for row in rows:
        if row["chain_target_us"]:
            times = [cell(row[key]) for key in ("chain_us", "chain_limit_us")]
            lines.append(f"| {' | '.join([row['name'], *times])} |")
    return "\n".join(lines)


def draw(gpu: str, rows: list[Row], path: str) -> None:
    rows = [row for row in rows if row["target_us"] and row["serial_us"]]
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "pdlquant", "font.size": 9})
    figure, axes = plt.subplots(figsize=(8, 0.32 * len(rows) + 1.2), layout="constrained")
    places = range(len(rows))

    def speeds(key: str) -> list[float]:
        return [row["bytes"] / row[key] / 1e6 for row in rows]

    axes.barh([y - 0.19 for y in places], speeds("auto_us"), 0.38, color="#2a6fb0", label="default schedule")
    axes.barh(
        [y + 0.19 for y in places], speeds("serial_us"), 0.38, color="#c3c9d0", label="a launch per tensor"
    )
    axes.scatter(speeds("limit_us"), places, marker="|", s=200, color="#c0392b", label="limit: a bare cast")
    axes.set_yticks(places, [row["name"] for row in rows])
    axes.set(xlabel="TB/s read and written, with a cold L2", title=gpu, ylim=(len(rows) - 0.4, -0.6))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path, metadata={"Date": None} if path.endswith(".svg") else None)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    gpu_name, workloads = median_rows(sys.argv[2:])
    draw(gpu_name, workloads, sys.argv[1])
    print(table(workloads), chain_table(workloads), sep="\n\n")
