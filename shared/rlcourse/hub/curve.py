"""The card's picture of a learning curve."""

import io

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from rlcourse.runs.metrics import Row
from rlcourse.runs.records import Results


def draw(rows: list[Row], results: Results, cut_at: int | None) -> bytes:
    points = [row for row in rows if "episode_return" in row]
    label = "training episodes" + (f", cut at {cut_at:,} steps" if cut_at else "")
    figure = Figure(figsize=(7, 3.4), dpi=120)
    figure.subplots_adjust(left=0.11, right=0.97, bottom=0.15, top=0.88)
    axes = figure.add_subplot(xlabel="steps", ylabel="return")
    axes.plot([row["steps"] for row in points], [row["episode_return"] for row in points], label=label)
    axes.errorbar(results.steps, results.mean_reward, results.std_reward, fmt="o", capsize=4, label="final score")
    if results.pass_mark is not None:
        axes.axhline(results.pass_mark, color="grey", linestyle="--", linewidth=1, label="pass mark")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    if rated := [row for row in rows if "elo" in row]:  # against itself, a team's return says little
        second = axes.twinx()
        second.plot([row["steps"] for row in rated], [row["elo"] for row in rated], color="C2")
        second.set_ylabel("ELO", color="C2")
        second.spines["top"].set_visible(False)
        figure.subplots_adjust(right=0.89)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1))
    picture = io.BytesIO()
    figure.savefig(picture, format="png")
    return picture.getvalue()
