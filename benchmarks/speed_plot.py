"""Plots what benchmarks.speed measured: speed_plot PICTURE RESULTS.json..."""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure


def main() -> None:
    runs = [json.loads(Path(name).read_text()) for name in sys.argv[2:]]
    rows = [(row, run["cap"]) for run in runs for row in run["rows"] if "ratio" in row]
    rows.sort(key=lambda pair: -pair[0]["ratio"])
    labels = [f"{row['name']} ({row['model']}, {row['side']} px{f', {cap:g} GiB' if cap else ''})" for row, cap in rows]
    figure = Figure(figsize=(11, 1.2 + 0.3 * len(rows)), layout="constrained")
    time, memory = figure.subplots(1, 2, sharey=True)
    time.bar_label(time.barh(labels, [row["ratio"] for row, _ in rows]), fmt="%.2f", padding=3)
    time.set(xscale="log", xlim=(0.8, 150), xlabel="time, over the stock KSampler's 20 steps")
    time.axvline(1.15, color="grey", linestyle=":")
    memory.bar_label(memory.barh(labels, [row["extra"] for row, _ in rows], color="tab:orange"), fmt="%.2f", padding=3)
    memory.set(xlabel="extra memory, GiB", xmargin=0.15)
    figure.suptitle(f"{runs[0]['hardware']}, torch {runs[0]['torch']}, seeded weights")
    figure.savefig(sys.argv[1], dpi=80)


if __name__ == "__main__":
    main()
