"""Tables and charts for the docs."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

FIGURES = Path(__file__).parent.parent / "docs" / "figures"

plt.switch_backend("svg")
plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "reducegen", "font.size": 9})


def markdown_table(columns, rows):
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in (columns, ["---"] * len(columns), *rows))


def save(figure, path):
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def bar_chart(path, title, labels, series):
    """Speed-ups, with a line at 1."""
    figure, axes = plt.subplots(figsize=(10, 3.8), layout="constrained")
    width = 0.8 / len(series)
    for position, (name, values) in enumerate(series.items()):
        axes.bar(np.arange(len(labels)) + (position + 0.5) * width - 0.4, values, width, label=name)
    axes.axhline(1, color="black", linewidth=0.8)
    axes.set_xticks(range(len(labels)), labels, rotation=40, ha="right")
    axes.yaxis.set_major_formatter("{x:g}x")
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_title(title)
    axes.legend(frameon=False)
    save(figure, path)


def line_charts(path, title, labels, charts):
    """A panel for each chart. Its first series stands out, and its last is the limit."""
    figure, panels = plt.subplots(1, len(charts), figsize=(13, 3.4), sharey=True, layout="constrained")
    for axes, (name, series) in zip(panels, charts.items(), strict=True):
        *arms, (_, limit) = series.items()
        axes.plot(limit, color="black", linestyle=":", label="plain copy or read")
        for position, (arm, values) in enumerate(arms):
            axes.plot(values, label=arm, linewidth=1 if position else 2.5, zorder=3 - bool(position))
        axes.set_xticks(range(len(labels)), [f"{label:,}" for label in labels], rotation=60)
        axes.spines[["top", "right"]].set_visible(False)
        axes.set_title(name)
    panels[0].set_ylim(bottom=0)
    figure.legend(*panels[-1].get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.suptitle(title)
    save(figure, path)


def spread_charts(path, title, charts):
    """A panel of sorted ratios for each chart, with a line at 1. A wide spread gets a logarithmic axis."""
    figure, panels = plt.subplots(1, len(charts), figsize=(11, 3), layout="constrained")
    for axes, (name, ratios) in zip(panels, charts.items(), strict=True):
        axes.plot(np.linspace(0, 100, len(ratios)), sorted(ratios), ".")
        axes.axhline(1, color="black", linewidth=0.8)
        if max(ratios) > 10:
            axes.set_yscale("log")
        else:
            axes.set_ylim(bottom=0)
        axes.xaxis.set_major_formatter("{x:g}%")
        axes.yaxis.set_major_formatter("{x:g}x")
        axes.spines[["top", "right"]].set_visible(False)
        axes.set_title(name)
    figure.suptitle(title)
    save(figure, path)
