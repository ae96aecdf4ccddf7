"""Draw the README's figure from the table in docs/leaderboard.md."""

import matplotlib.pyplot as plt

from benchmarks.leaderboard import HEADINGS, PAGE, read_table

SHOWN = {
    "mean": "FedAvg",
    "cwtm": "Trimmed mean",
    "krum_nnm": "Krum with NNM",
    "caf": "CAF",
    "lasa": "LASA",
    "trust": "Trust()",
}
PANELS = {
    "Honest: worst": "All sites honest",
    "Worst fault": "One site broken",
    "Red team, SGD": "4 of 16 attack, SGD",
    "Red team, Adam": "4 of 16 attack, Adam",
}


def main() -> None:
    rows = read_table(HEADINGS)
    figure, axes = plt.subplots(
        1, len(PANELS), figsize=(9, 2.3), sharex=True, sharey=True, layout="constrained"
    )
    colours = ["#9aa5ad"] * (len(SHOWN) - 1) + ["#00796b"]
    for ax, (column, title) in zip(axes, PANELS.items(), strict=True):
        lost = [float(rows[rule][column]) for rule in SHOWN]
        ax.bar_label(ax.barh([*SHOWN.values()], lost, color=colours), fmt="%.1f", padding=3)
        ax.set_title(title, loc="left", fontweight="bold", size="medium")
        ax.set(xmargin=0.25, xticks=[])
        ax.spines[["top", "right", "bottom"]].set_visible(False)
        ax.tick_params(length=0)
    axes[0].invert_yaxis()
    figure.supxlabel(
        "Points of accuracy lost in the worst case found. Less is better.", size="medium"
    )
    figure.savefig(PAGE.parent / "figures" / "case.png", dpi=130)


if __name__ == "__main__":
    main()
