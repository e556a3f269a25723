"""Draws time and memory from the --json files of loss.py and joiner.py."""

import argparse
import json
from pathlib import Path

from matplotlib.figure import Figure

PEERS = ("torchaudio", "fast_rnnt")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="+", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--workloads", nargs="+", default=["bpe", "joiner"])
    options = parser.parse_args()
    runs = [json.loads(path.read_text()) for path in options.results]
    rows = [row for run in runs for row in run["results"] if not row["name"].endswith(("floor", "alone"))]

    figure = Figure(figsize=(10, 3 * len(options.workloads)), layout="constrained")
    figure.suptitle(runs[0]["machine"], fontsize=9)
    grid = figure.subplots(len(options.workloads), 2, sharey="row", squeeze=False)
    for workload, pair in zip(options.workloads, grid, strict=True):
        shown = [row for row in rows if row["workload"] == workload][::-1]
        colours = ["#999999" if any(peer in row["name"] for peer in PEERS) else "#1f6fb2" for row in shown]
        for axes, key, title in zip(pair, ("milliseconds", "mebibytes"), ("time, ms", "peak memory, MiB"), strict=True):
            bars = axes.barh([row["name"] for row in shown], [row[key] for row in shown], color=colours)
            axes.bar_label(bars, fmt="{:,.0f}", padding=3)
            axes.set(title=f"{workload}: {title}", xticks=[], xmargin=0.15)
            axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(options.out, dpi=90)


if __name__ == "__main__":
    main()
