"""The table and the plot of `headline.py`."""

from statistics import mean

import matplotlib
from harness import hardware
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

PLOTTED = "librispeech-5h"
COLOURS = {"earsmith": "#2563a8", "earsmith --teacher": "#2f8f5b", "NeMo": "#d9730d"}


def write_report(results, entries, folder):
    """Returns the text of `headline.md`."""
    runs = {
        entry: [one for one in results if tuple(map(one.get, entry._fields)) == entry]
        for entry in entries
    }
    runs = {entry: seeds for entry, seeds in runs.items() if seeds}
    paces = [f"`{one['command']}`\n\n{one['printed']}" for one in results if "command" in one]
    text = "\n".join([table(runs), f"Hardware: {hardware()}.\n", *paces])
    (folder / "headline.md").write_text(text)
    plotted = {entry: seeds for entry, seeds in runs.items() if entry.corpus == PLOTTED}
    plot(plotted, folder / "error-by-time.svg")
    return text


def table(runs):
    lines = [
        "| corpus | trained by | budget | whole command | seeds | test CER | test WER | accuracy |",
        "| --- | --- | ---: | ---: | ---: | ---: | ---: | ---: |",
    ]
    for entry, seeds in runs.items():
        minutes = mean(one["seconds"] for one in seeds) / 60
        cells = [entry.corpus, entry.who, f"{entry.minutes} min", f"{minutes:.1f} min", len(seeds)]
        cells += [spread(seeds, rate) for rate in ("cer", "wer", "accuracy")]
        lines.append(f"| {' | '.join(map(str, cells))} |")
    return "\n".join(lines) + "\n"


def spread(seeds, rate):
    """The mean, and the range over the seeds."""
    values = [100 * one[rate] for one in seeds if rate in one]
    extremes = f" ({min(values):.1f} to {max(values):.1f})" if values[1:] else ""
    return f"{mean(values):.1f}%{extremes}" if values else ""


def plot(runs, path):
    axes = Figure((7.5, 3.8), layout="constrained").add_subplot()
    for entry, seeds in runs.items():
        colour = COLOURS[entry.who]
        for one in seeds:
            seconds, rates = zip(*one["curve"], strict=True)
            axes.plot([at / 60 for at in seconds], rates, color=colour, linewidth=1, alpha=0.5)
        end = entry.minutes, mean(one["cer"] for one in seeds)
        axes.plot(*end, "o", color=colour)
        is_longest = entry.minutes == max(other.minutes for other in runs)
        # The runs with and without a teacher end close together.
        beside = 8, -10 if entry.who.endswith("--teacher") else -2
        place = {"xytext": beside} if is_longest else {"xytext": (0, -16), "ha": "center"}
        label = f"{entry.who}: {end[1]:.1%}"
        axes.annotate(label, end, textcoords="offset points", color=colour, **place)
    axes.set_title("Five hours of LibriSpeech, from scratch, on two CPU cores", loc="left")
    key = "lines: dev, for each seed; dots: test, their mean"
    if all(len(seeds) == 1 for seeds in runs.values()):
        key = "one seed; lines: dev; dots: test"
    axes.set_xlabel(f"minutes of training ({key})")
    axes.set(xlim=(0, None), ylim=(0, 0.7), ylabel="character error rate")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#eceef1")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "earsmith"}):
        axes.figure.savefig(path, metadata={"Creator": None, "Date": None})
