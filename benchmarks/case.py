"""Draw the README's figure from the table in docs/leaderboard.md."""

import matplotlib.pyplot as plt

from benchmarks.leaderboard import HEADINGS, PAGE

SHOWN = {
    "`mean`": "FedAvg",
    "`cwtm`": "Trimmed mean",
    "`krum_nnm`": "Krum with NNM",
    "`caf`": "CAF",
    "`trust`, no data": "Trust()",
}
PANELS = {
    "No attack, few sites": "3 to 8 sites, all honest",
    "Worst found": "16 sites, 4 attackers",
}


def main() -> None:
    lines = (line.strip("| ").split(" | ") for line in PAGE.read_text("utf-8").splitlines())
    rows = {
        cells[0]: dict(zip(HEADINGS, cells, strict=True)) for cells in lines if cells[0] in SHOWN
    }
    figure, axes = plt.subplots(
        1, 2, figsize=(7.5, 2.3), sharex=True, sharey=True, layout="constrained"
    )
    colours = ["#9aa5ad"] * (len(SHOWN) - 1) + ["#00796b"]
    for ax, (column, title) in zip(axes, PANELS.items(), strict=True):
        lost = [float(rows[rule][column].strip("*")) for rule in SHOWN]
        ax.bar_label(ax.barh([*SHOWN.values()], lost, color=colours), fmt="%.1f", padding=3)
        ax.set_title(title, loc="left", fontweight="bold")
        ax.set(xmargin=0.15, xticks=[])
        ax.spines[["top", "right", "bottom"]].set_visible(False)
        ax.tick_params(length=0)
    axes[0].invert_yaxis()
    figure.supxlabel("Points of accuracy lost, on Fashion-MNIST. Less is better.", size="medium")
    figure.savefig(PAGE.parent / "figures" / "case.png", dpi=130)


if __name__ == "__main__":
    main()
