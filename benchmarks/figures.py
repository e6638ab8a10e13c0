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
