"""What the figures plot, read back from their axes."""

import math
import re
import warnings
import zlib
from dataclasses import replace
from functools import partial
from io import BytesIO

import matplotlib
import numpy as np
import pytest
from fontTools.subset import Options
from fontTools.ttLib import TTFont
from matplotlib.text import Text
from PIL import Image

from fedro_flwr.reporting import style
from fedro_flwr.reporting.curves import curve, save_curve
from fedro_flwr.reporting.figures import heat, learning, ratios, tradeoff
from fedro_flwr.reporting.frame import cells_frame, runs_frame
from fedro_flwr.reporting.layout import arrange, choose_axes
from fedro_flwr.settings.metrics import ACCURACY
from tests.reporting import folders
from tests.reporting.folders import grid, outcome, write_run


def gather(runs):
    return cells_frame(runs_frame(runs), ACCURACY)


def grids_of(runs):
    cells = gather(runs)
    return arrange(cells, *choose_axes(cells, None, None))


def lines(ax):
    return {line.get_label(): line.get_xydata().tolist() for line in ax.lines}


def test_accuracy_against_fhat_has_a_line_for_each_alpha_and_marks_f():
    settings = grid(fhat=[3, 4], f=[0, 4], alpha=[0.1, 1.0])
    cells = gather([outcome(c["fhat"] / 8 + (c["alpha"] == 1) / 4, **c) for c in settings])
    (chart,) = tradeoff.against_fhat(cells, ACCURACY, with_paper=True)
    assert [ax.get_title() for ax in chart.figure.axes] == ["f = 0", "f = 4"]
    drawn = lines(chart.figure.axes[1])
    assert drawn["α = 0.1"] == [[3, 37.5], [4, 50]]
    assert drawn["α = 1"] == [[3, 62.5], [4, 75]]
    assert drawn["α = 1, paper"] == [[3, 23.98], [4, 74.19]]
    assert drawn[style.text("f̂ = f")] == [[4, 0], [4, 1]]


def test_the_heat_map_puts_each_cell_in_its_place():
    settings = grid(fhat=[0, 4], f=[0, 4])[:3]
    (chart,) = heat.fhat_against_f(
        gather([outcome(i / 4, **c) for i, c in enumerate(settings)]), ACCURACY
    )
    ax = chart.figure.axes[0]
    assert ax.collections[0].get_array().tolist() == [[0, 25], [50, None]]
    assert [patch.get_xy() for patch in ax.patches] == [(-0.5, -0.5)]


def test_no_figure_is_drawn_of_what_was_not_swept():
    runs = [outcome(strategy=rule) for rule in ("cwtm", "krum")]
    assert not list(tradeoff.against_fhat(gather(runs), ACCURACY, with_paper=False))
    assert not list(heat.fhat_against_f(gather(runs), ACCURACY))
    assert not list(heat.rules_against_attacks(grids_of(runs), ACCURACY))


def test_curves_average_the_seeds_that_have_ended(tmp_path):
    runs = [write_run(tmp_path, 0.3, seed=0), write_run(tmp_path, 0.9, seed=1)]
    runs.append(write_run(tmp_path, status="unfinished", seed=2, rows=runs[0].rounds[:2]))
    (chart,) = learning.curves(grids_of(runs), ACCURACY)
    assert chart.figure.axes[0].lines[0].get_ydata() == pytest.approx([0, 20, 40, 60])


def test_bounds_follow_each_rounds_own_counts(tmp_path):
    counts = [(16, 16, 4), (16, 16, 0), (16, 16, 5), (16, 15, 4), (16, 16, 9)]
    rows = [
        {"round": t, "sampled": n, "used": used, "byzantine": f, "fhat": 4, "error_ratio": 0.1}
        for t, (n, used, f) in enumerate(counts)
    ]
    write_run = partial(folders.write_run, rounds=4)
    # CWTM in the paper's Table 1: f̂ / (n − f − f̂) below, and above 6·(4/8)·(1 + 4/8) or 4/12.
    expected = [[4 / 8, 4.5], [4 / 12, 4 / 12], [math.inf] * 2, [math.nan] * 2, [math.nan] * 2]
    np.testing.assert_allclose(ratios.bounds(write_run(tmp_path, rows=rows)), expected)
    assert np.isnan(ratios.bounds(write_run(tmp_path, rows=rows, strategy="my.rule"))).all()


def test_error_ratios_stand_beside_the_bounds_and_infinity_is_marked(tmp_path):
    sound = write_run(tmp_path, fhat=4)
    rows = [row | {"fhat": 3, "error_ratio": math.inf} for row in sound.rounds]
    (chart,) = ratios.of_cells(grids_of([sound, write_run(tmp_path, fhat=3, rows=rows)]))
    drawn = lines(chart.figure.axes[0])
    assert {name: [xy for xy in drawn[name] if not math.isnan(xy[1])] for name in drawn} == {
        "measured": [[1, 0.2]],
        "over 10⁴": [[0, 1e4]],
        "lower bound on κ": [[1, 0.5]],
        "upper bound on κ": [[1, 4.5]],
    }


def test_class_shares_are_of_each_clients_own_data(tmp_path):
    result = {"class_counts": [[1, 3], [0, 0], [8, 0]], "classes": [r"$\nope{$", "猫"]}
    (chart,) = heat.class_shares(gather([write_run(tmp_path, n=3, f=1, result=result)]))
    ax = chart.figure.axes[0]
    assert ax.collections[0].get_array().tolist() == [[25, 0, 100], [75, 0, 0]]
    assert ax.lines[0].get_xdata() == [1.5, 1.5]
    with warnings.catch_warnings(action="error"):  # neither name is maths, nor in the font
        assert style.render(chart.figure, "png", dpi=30).startswith(b"\x89PNG")


@pytest.mark.parametrize("status", ["diverged", "failed"])
def test_a_curve_is_saved_whatever_became_of_the_run(tmp_path, status):
    losses = [2.0, 1e30, 1e308, math.inf, math.nan]
    rows = [{"round": t, "accuracy": 0.1, "loss": loss} for t, loss in enumerate(losses)]
    run = write_run(tmp_path, status=status, rows=rows, rounds=4)
    with warnings.catch_warnings(action="error"):
        path = save_curve(run)
    assert path == run.path / "curve.png"
    with Image.open(path) as image:
        assert image.format == "PNG"


def test_a_quadratic_runs_curve_shows_gradient_and_gap(tmp_path):
    rows = [{"round": t, "grad_sq": 100.0**-t, "gap": 1.0 + t} for t in range(3)]
    right, left = curve(write_run(tmp_path, None, rows=rows, data="quadratic", rounds=2)).axes
    assert (left.get_yscale(), list(left.lines[0].get_ydata())) == ("log", [1, 0.01, 1e-4])
    assert (right.get_yscale(), list(right.lines[0].get_ydata())) == ("linear", [1, 2, 3])


def test_pdfs_embed_real_fonts_carry_no_date_and_leave_matplotlib_as_it_was():
    before = matplotlib.rcParams["pdf.fonttype"]
    pdf = style.render(curve(outcome(status="unfinished")), "pdf")
    assert b"/FontFile2" in pdf
    assert b"/Type3" not in pdf
    assert b"CreationDate" not in pdf
    assert matplotlib.rcParams["pdf.fonttype"] == before


def test_a_pdfs_fonts_have_outlines_but_no_tables_for_typesetting():
    pdf = style.render(curve(outcome(status="unfinished")), "pdf")
    stream = re.search(rb"/Length1.*?stream\n(.*?)endstream", pdf, re.DOTALL)[1]
    font = TTFont(BytesIO(zlib.decompress(stream)))
    assert font["glyf"]["a"].numberOfContours == 2
    assert "GPOS" not in font and "GSUB" not in font
    assert "GPOS" not in Options().drop_tables


@pytest.mark.parametrize("width", [style.WIDTH, 3.25])
def test_no_label_is_clipped_and_lines_differ_without_colour(tmp_path, width):
    rules = [f"mine.a_rule_with_a_long_name_{k}" for k in range(18)]
    metric = replace(ACCURACY, label="worst honest client's test accuracy")
    small = gather([outcome(**c) for c in grid(fhat=[0, 1], f=[0, 1])])
    many = grids_of([write_run(tmp_path, strategy=rule) for rule in rules])
    with style.applied(width), warnings.catch_warnings(action="error"):
        for chart in (*heat.fhat_against_f(small, metric), *learning.curves(many, metric)):
            style.render(figure := chart.figure, "png", dpi=30)
            drawn, page = figure.get_tightbbox(), figure.bbox_inches
            assert min(*drawn.min, *(page.max - drawn.max)) > -0.01
            assert page.width <= width
            assert min(text.get_size() for text in figure.findobj(Text) if text.get_text()) >= 7
    looks = {(look["dashes"], look.get("marker")) for look in map(style.line, range(len(rules)))}
    assert len(looks) == len(rules)


def test_a_figure_explains_its_bands_and_names_the_calm_panel(tmp_path):
    cells = grid(strategy=["cwtm", "krum"], attack=["none", "ipm", "alie"], seed=[0, 1])
    runs = [write_run(tmp_path, 0.5 + cell["seed"] / 10, **cell) for cell in cells]
    (chart,) = learning.curves(grids_of(runs), ACCURACY)
    assert [ax.get_title() for ax in chart.figure.axes] == ["No attack", "ALIE", "IPM"]
    legend = [text.get_text() for text in chart.figure.legends[0].texts]
    assert legend == ["CWTM", "Krum", "± 1 s.d. over seeds"]


def test_bands_and_bars_stay_within_the_range_of_a_percentage(tmp_path):
    cells = grid(fhat=[4, 5], seed=[0, 1])
    runs = [write_run(tmp_path, [0.02, 0.99][cell["seed"]], **cell) for cell in cells]
    (curves,) = learning.curves(grids_of(runs), ACCURACY)
    (bars,) = tradeoff.against_fhat(gather(runs), ACCURACY, with_paper=False)
    for chart in (curves, bars):
        y = chart.figure.axes[0].collections[0].get_paths()[0].vertices[:, 1]
        assert (y.min(), y.max()) == (0, 100)
