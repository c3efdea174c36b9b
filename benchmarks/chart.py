"""Draws the README's chart from a results file: `python -m benchmarks.chart RESULTS.json docs/speed.svg`."""

import sys

from sr_kernels.benchmarking import LIBRARY_NAME

from .results_file import load_results
from .tables import select_rows

INPUT_SIZE = "320x180"
BAR_WIDTH = 0.17
COLORS = {
    LIBRARY_NAME: "#d1495b",
    "OpenVINO": "#2e4057",
    "ONNX Runtime": "#4f6d8f",
    "torch.compile": "#86a3c3",
    "eager": "#c3d2e2",
}


def select_chart_rows(results):
    return [row for row in select_rows(results, "models") if row["input"] == INPUT_SIZE]


def compute_relative_speeds(row):
    """Return each implementation's speed relative to the fastest baseline, in its faster memory format."""
    times = {name: min(row["ms"][name], row["ms"].get(f"{name} channels-last", float("inf"))) for name in COLORS}
    baseline_time = min(time for name, time in times.items() if name != LIBRARY_NAME)
    return {name: baseline_time / time for name, time in times.items()}


def draw_chart(results, output_path):
    from matplotlib import pyplot

    rows = select_chart_rows(results)
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "sr_kernels", "font.size": 10})
    figure, axes = pyplot.subplots(figsize=(8.4, 2.9), layout="constrained")
    for bar_index, (name, color) in enumerate(COLORS.items()):
        positions = [row_index + BAR_WIDTH * (bar_index - 2) for row_index in range(len(rows))]
        speeds = [compute_relative_speeds(row)[name] for row in rows]
        bars = axes.bar(positions, speeds, BAR_WIDTH, color=color, label=name)
        if name == LIBRARY_NAME:
            axes.bar_label(bars, [f"{row['speedup']:.2f}x" for row in rows], fontweight="bold")
    axes.set_xticks(range(len(rows)), [f"{row['case']}\n{row['ms'][LIBRARY_NAME]:,.0f} ms" for row in rows])
    axes.set_ylabel("speedup over the fastest baseline")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(COLORS), frameon=False)
    figure.savefig(output_path, metadata={"Date": None})


if __name__ == "__main__":
    draw_chart(load_results(sys.argv[1]), sys.argv[2])
