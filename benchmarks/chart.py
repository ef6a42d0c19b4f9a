#!/usr/bin/env python3
"""Draw the README's chart from the first table of docs/performance.md."""

import itertools
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

DOCS = Path(__file__).resolve().parents[1] / "docs"


def first_table(text):
    lines = itertools.dropwhile(lambda line: not line.startswith("| Program"), text.splitlines())
    head, _, *rows = (
        [cell.strip(" `") for cell in line.strip("|").split("|")]
        for line in itertools.takewhile(bool, lines)
    )
    return [dict(zip(head, row)) for row in rows]


def main():
    rows = first_table((DOCS / "performance.md").read_text())
    rows.sort(key=lambda row: float(row["Run ratio"]))
    figure = Figure(figsize=(8, 5.6), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True, width_ratios=(3, 2))
    for axes, column, colour in zip(panels, ("Run", "Compile"), ("#2f6fd0", "#e08a1e")):
        ratios = [float(row[f"{column} ratio"]) for row in rows]
        bars = axes.barh(
            [x["Program"] for x in rows], [x - 1 for x in ratios], left=1, color=colour
        )
        axes.bar_label(bars, [f"{ratio:.3g}" for ratio in ratios], padding=2, fontsize=8)
        axes.set(xscale="log", xlim=(0.4, 2.5 * max(ratios)), title=f"{column} time, JAX / minijax")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.axvline(1, color="black", linewidth=0.8)
        axes.spines[["top", "right"]].set_visible(False)
        axes.margins(y=0.01)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "minijax"}):
        figure.savefig(DOCS / "images" / "speed.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
