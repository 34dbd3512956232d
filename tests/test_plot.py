import importlib
import itertools
import sys
from itertools import combinations

import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.colors import to_rgb
from matplotlib.text import Text
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from sklearn_grf import (
    DAGSearch,
    GraphicalFlowDensity,
    GraphicalOutlierDetector,
    SIReNVAE,
    check_dag,
    plot,
)
from sklearn_grf.graph import invert_dag, random_dag

# Read as formulas, the second would not parse and the third would lose its dollars.
A, B, C = NAMES = ["p44/42", "$cost_$", "_$x$"]
CHAIN = [(A, B), (B, C)]


@pytest.fixture(autouse=True)
def _figures():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def draw_chain(n_rows, seed):
    return pd.DataFrame(np.random.default_rng(seed).normal(size=(n_rows, 3)).cumsum(1), None, NAMES)


def fit_linear(dag, X):
    return GraphicalFlowDensity(dag, max_epochs=0, random_state=0).fit(X)


@pytest.fixture(scope="module")
def detector():
    density = GraphicalFlowDensity(CHAIN, max_epochs=3, random_state=0)
    return GraphicalOutlierDetector(density).fit(draw_chain(2000, 0))


@pytest.fixture(scope="module")
def vae():
    X = draw_chain(200, 0).set_axis(["a", "b", "c"], axis=1)
    dag = [(A, "a"), (B, "a"), (B, "b"), (B, "c"), (C, B)]
    return SIReNVAE(dag, max_epochs=0, random_state=0).fit(X)


def boxes(ax):
    return {text.get_text(): box for text, box in zip(ax.texts, ax.patches, strict=True)}


def dashed(ax):
    return {name for name, box in boxes(ax).items() if box.get_linestyle() == "--"}


def drawn_edges(ax):
    """Follow the lines from the right of each box to the left of others."""
    lines = nx.DiGraph(
        (tuple(line[0].round(6)), tuple(line[-1].round(6)))
        for line in ax.collections[0].get_segments()
    )
    lefts, rights = {}, {}
    for name, box in boxes(ax).items():
        bounds = box.get_bbox()
        lefts |= {
            (x, y): name for x, y in lines if abs(x - bounds.x0) < 1e-5 and bounds.containsy(y)
        }
        rights[tuple(np.round([bounds.x1, bounds.intervaly.mean()], 6))] = name
    ends = (
        (start, end) for start in lines if start in rights for end in nx.descendants(lines, start)
    )
    return {(rights[start], lefts[end]) for start, end in ends if end in lefts}


def ticks(axis):
    return [label.get_text() for label in axis.get_ticklabels()]


def image(ax):
    return ax.images[0].get_array().filled(np.nan)


@pytest.mark.parametrize("sizes", [(3, 5, 10), (40, 60, 170)])
def test_dag_shows_every_edge_and_hides_nothing(sizes):
    dag = random_dag(*sizes, random_state=0)
    latent = {node for node in dag if node.startswith("z")}
    ax = plot.plot_dag(dag, latent)
    ax.figure.draw_without_rendering()
    assert drawn_edges(ax) == set(dag.edges)
    assert dashed(ax) == latent

    bounds = {name: box.get_bbox() for name, box in boxes(ax).items()}
    assert all(bounds[parent].x1 < bounds[child].x0 for parent, child in dag.edges)
    assert not any(one.overlaps(other) for one, other in combinations(bounds.values(), 2))
    lines = ax.collections[0].get_segments()
    midpoints = np.concatenate([(line[1:] + line[:-1]) / 2 for line in lines])
    assert not any(box.count_contains(midpoints) for box in bounds.values())
    for text, box in zip(ax.texts, ax.patches, strict=True):
        assert text.get_window_extent().width < box.get_window_extent().width


def test_dag_takes_latents_from_marks_or_from_a_model(vae):
    marked = nx.DiGraph(CHAIN)
    marked.nodes[A]["latent"] = True
    assert dashed(plot.plot_dag(marked)) == {A}
    assert dashed(plot.plot_dag(vae)) == {A, B, C}


def pieces(ax):
    """Return the width of each piece of an edge by its colour, and the number of arrowheads."""
    lines, widths = ax.collections[0], {}
    for colour, width in zip(lines.get_colors(), lines.get_linewidths(), strict=True):
        widths.setdefault(to_rgb(colour), []).append(width)
    return widths, len(ax.collections[1].get_paths())


def legend(ax):
    return {line.get_label(): to_rgb(line.get_color()) for line in ax.get_legend().get_lines()}


def test_a_search_shows_strength_and_undetermined_directions():
    X = draw_chain(500, 0)
    X[C] = X[B] + 0.1 * (X[C] - X[B])
    ax = plot.plot_dag(DAGSearch(required=[(B, C)]).fit(X))
    widths, n_heads = pieces(ax)
    [weak] = widths.pop(legend(ax)["direction undetermined"])
    [[strong]] = widths.values()
    assert strong > 2 * weak
    assert n_heads == 1


def test_a_report_shows_what_to_add_and_to_drop():
    X = draw_chain(500, 0).assign(d=draw_chain(500, 1)[A])
    ax = plot.plot_dag(check_dag([(A, B), (B, "d")], X))
    widths, n_heads = pieces(ax)
    assert len(widths[legend(ax)["earns nothing"]]) == 1
    assert widths[legend(ax)["missing"]]
    assert n_heads == 2
    assert {(A, B), (B, C), (B, "d")} <= drawn_edges(ax)


def test_inverse_is_drawn_beside_the_graph(vae):
    collider = [("u", "x"), ("v", "x")]
    model, posterior = plot.plot_inverse(collider, ["u", "v"])
    assert drawn_edges(model) == set(collider)
    assert drawn_edges(posterior) == set(invert_dag(collider, ["u", "v"]).edges)
    assert drawn_edges(plot.plot_inverse(vae)[1]) == set(vae.inverse_dag_.edges)


@pytest.mark.parametrize("form", [pd.Series, lambda row: pd.DataFrame([row]), pl.DataFrame])
def test_blame_darkens_the_source_and_not_its_child(detector, form):
    ax = plot.plot_blame(detector, form({A: 0.0, B: 6.0, C: 6.0}))
    green = {name: box.get_facecolor()[1] for name, box in boxes(ax).items()}
    assert green[B] < 0.2
    assert min(green[A], green[C]) > 0.9
    assert ax.get_title().endswith(B)


def test_blame_marks_a_missing_cell(detector):
    assert dashed(plot.plot_blame(detector, pd.Series({A: 0.0, B: np.nan, C: 0.0}))) == {B}


@pytest.mark.parametrize("form", [pd.DataFrame, pl.DataFrame, lambda c: np.c_[c["x"]]])
def test_histograms_follow_each_table_and_leave_out_far_values(form):
    x = np.random.default_rng(0).normal(size=2000)
    [ax] = plot.plot_samples(form({"x": np.r_[x, 1e9, np.nan]}), form({"x": x[:1000] + 3}))
    for stairs, mean in zip(ax.patches, (0, 3), strict=True):
        shares, edges, _ = stairs.get_data()
        assert shares.sum() == pytest.approx(1, abs=0.01)
        assert shares @ (edges[1:] + edges[:-1]) / 2 == pytest.approx(mean, abs=0.1)


@pytest.mark.parametrize("n_levels", [25, 60])
def test_a_flat_rounded_column_has_a_flat_histogram(n_levels):
    X = np.tile(np.arange(n_levels) / 10, 5)[:, None]
    shares = np.trim_zeros(plot.plot_samples(X, X)[0].patches[0].get_data().values)
    np.testing.assert_allclose(shares, 1 / len(shares))


def test_categories_get_bars():
    X, samples = pd.DataFrame({"c": [*"aaab", None]}), pd.DataFrame({"c": [*"bc"]})
    [ax] = plot.plot_samples(X, samples)
    assert ticks(ax.xaxis) == ["a", "b", "c"]
    assert [bar.get_height() for bar in ax.patches] == [0.75, 0.25, 0, 0, 0.5, 0.5]


def test_a_pair_gets_equally_many_points_from_each_table():
    X, samples = draw_chain(50, 0), draw_chain(30, 1)
    [ax] = plot.plot_samples(X, samples[NAMES[::-1]], [(C, A)])
    cloud = ax.collections[0]
    is_sample = (cloud.get_facecolors()[:, :3] == to_rgb("C1")).all(axis=1)
    points = np.asarray(cloud.get_offsets())
    assert (ax.get_xlabel(), ax.get_ylabel(), len(points)) == (C, A, 60)
    assert set(map(tuple, points[is_sample])) == set(map(tuple, samples[[C, A]].to_numpy()))
    assert set(map(tuple, points[~is_sample])) < set(map(tuple, X[[C, A]].to_numpy()))


def test_few_valued_numbers_become_bands_that_stay_apart():
    X = pd.DataFrame({"flag": np.arange(300) % 2, "dose": np.arange(300) % 3 * 50.0})
    [ax] = plot.plot_samples(X, X, [("flag", "dose")])
    points = np.asarray(ax.collections[0].get_offsets())
    steps = points / (1, 50)
    assert np.abs(steps - steps.round()).max(axis=0) == pytest.approx(0.3, abs=0.01)
    assert np.unique(steps.round(), axis=0, return_counts=True)[1].tolist() == [100] * 6
    assert (ticks(ax.xaxis), ticks(ax.yaxis)) == (["0", "1"], ["0", "50", "100"])
    assert ax.get_xlim()[0] < points[:, 0].min() < points[:, 0].max() < ax.get_xlim()[1]


def test_long_numbers_on_an_axis_do_not_overlap():
    X = pd.DataFrame(np.random.default_rng(0).uniform(0, 2e5, (200, 4)))
    for ax in plot.plot_samples(X, X, [0, 1, 2, (0, 3)]):
        ax.figure.canvas.draw()
        extents = [label.get_window_extent() for label in ax.get_xticklabels()]
        assert all(left.x1 < right.x0 for left, right in itertools.pairwise(extents))


def test_calibration_shows_the_node_that_is_too_sure(detector):
    X = draw_chain(3000, 1)
    X[C] = X[B] + 2 * (X[C] - X[B])
    X.loc[::2, C] = np.nan
    fit, _ = plot.plot_calibration(detector, X)
    assert ticks(fit.yaxis) == NAMES
    np.testing.assert_allclose(image(fit)[:2], 10, atol=3)
    # Twice the spread puts Phi(-1.28 / 2) in each outer tenth, if the gaps do not count.
    np.testing.assert_allclose(image(fit)[2, [0, -1]], 26.1, atol=4)


def test_calibration_shows_a_missing_edge():
    model = fit_linear([(A, B)], draw_chain(2000, 0))
    correlations = image(plot.plot_calibration(model, draw_chain(2000, 1))[1])
    assert abs(correlations[0, 1]) < 0.1
    assert correlations[1, 2] > 0.5


def is_coloured(ax):
    picture = ax.images[0]
    colours = picture.to_rgba(picture.get_array())
    return (picture.get_alpha() > 0) & (colours.min(axis=-1) < 1) & ~np.isnan(image(ax))


def test_calibration_leaves_chance_white():
    model = fit_linear(CHAIN, draw_chain(5000, 0))
    panels = [ax for s in range(1, 7) for ax in plot.plot_calibration(model, draw_chain(100, s))]
    assert max(np.abs(image(ax) - 10).max() for ax in panels[::2]) > 7
    assert sum(is_coloured(ax).any() for ax in panels) <= 2

    X = draw_chain(100, 0)
    X[C] = X[B] + 4 * (X[C] - X[B])
    fit, _ = plot.plot_calibration(model, X)
    assert is_coloured(fit)[2, [0, -1]].all()
    assert not is_coloured(fit)[:2].any()


def test_calibration_judges_ties_and_categories_fairly():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {"kind": rng.choice(["u", "v"], 6000, p=[0.8, 0.2]), "n": rng.normal(size=6000).round()}
    )
    model = fit_linear([], X[:3000])
    np.testing.assert_allclose(image(plot.plot_calibration(model, X[3000:])[0]), 10, atol=3)
    assert image(plot.plot_calibration(model, X[X.kind == "v"])[0])[0].max() > 40


def test_history_has_both_losses(detector):
    lines = {line.get_label(): line for line in plot.plot_history(detector).lines}
    for label, key in (("training", "train_loss"), ("validation", "valid_loss")):
        assert list(lines[label].get_xdata()) == [1, 2, 3]
        assert list(lines[label].get_ydata()) == detector.estimator_.history_[:, key]


def test_history_without_validation():
    model = GraphicalFlowDensity(CHAIN, max_epochs=1, validation_fraction=0).fit(draw_chain(50, 0))
    assert [line.get_label() for line in plot.plot_history(model).lines] == ["training"]


def test_activity_marks_collapsed_latents(vae, monkeypatch):
    monkeypatch.setattr(vae, "inactive_latents_", [C])
    ax = plot.plot_activity(vae)
    assert ticks(ax.yaxis) == vae.latent_names_
    np.testing.assert_allclose([bar.get_width() for bar in ax.patches], vae.activity_)
    assert [ticks(ax.yaxis)[row] for row in ax.lines[0].get_ydata()] == [C]


def test_mutual_information_dots_the_edges():
    matrix = pd.DataFrame([[0.5, 0.1], [np.nan, 0.3]], [A, B], [B, C])
    ax = plot.plot_mutual_information(matrix, CHAIN)
    np.testing.assert_array_equal(image(ax), matrix)
    dots = ax.collections[0].get_offsets().astype(int)
    assert [(ticks(ax.yaxis)[y], ticks(ax.xaxis)[x]) for x, y in dots] == CHAIN


def test_a_hundred_names_do_not_overlap():
    ax = plot.plot_mutual_information(np.eye(100))
    ax.figure.draw_without_rendering()
    for axis in (ax.xaxis, ax.yaxis):
        extents = [label.get_window_extent() for label in axis.get_ticklabels()]
        assert len(extents) == 100
        assert not any(one.overlaps(other) for one, other in combinations(extents, 2))


X = draw_chain(40, 2)
PICTURES = {
    "dag": (1, lambda det, vae, ax: plot.plot_dag(det, ax=ax[0])),
    "inverse": (2, lambda det, vae, ax: plot.plot_inverse(vae, axes=ax)),
    "blame": (1, lambda det, vae, ax: plot.plot_blame(det, X[:1].assign(**{B: 9}), ax=ax[0])),
    "samples": (
        2,
        lambda det, vae, ax: plot.plot_samples(X, X, [C, (A, B)], labels=[B, C], axes=ax),
    ),
    "calibration": (2, lambda det, vae, ax: plot.plot_calibration(det, X, axes=ax)),
    "activity": (1, lambda det, vae, ax: plot.plot_activity(vae, ax=ax[0])),
    "information": (1, lambda det, vae, ax: plot.plot_mutual_information(X.corr(), ax=ax[0])),
}


@pytest.mark.parametrize(("n_axes", "draw"), PICTURES.values(), ids=PICTURES)
def test_names_are_drawn_as_typed_on_the_given_axes(n_axes, draw, detector, vae):
    figure, [axes] = plt.subplots(1, n_axes, squeeze=False)
    assert list(np.ravel(draw(detector, vae, axes))) == list(axes)
    assert plt.get_fignums() == [figure.number]
    figure.draw_without_rendering()
    texts = figure.findobj(Text)
    assert set(NAMES) <= {text.get_text() for text in texts}
    assert not any(text.get_parse_math() for text in texts if "$" in text.get_text())


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (ValueError, "no nodes", lambda det: plot.plot_dag([])),
        (ValueError, "nearest is 'p44/42'", lambda det: plot.plot_dag(CHAIN, ["p44"])),
        (ValueError, "no hidden nodes", lambda det: plot.plot_inverse(CHAIN)),
        (ValueError, "one row, but has 40", lambda det: plot.plot_blame(det, X)),
        (ValueError, "samples has", lambda det: plot.plot_samples(X, X[[A]])),
        (ValueError, "pair of columns", lambda det: plot.plot_samples(X, X, [NAMES])),
        (ValueError, "needs 3 axes", lambda det: plot.plot_samples(X, X, axes=plt.gca())),
        (ValueError, "no epochs", lambda det: plot.plot_history(fit_linear(CHAIN, X))),
        (ValueError, "No label", lambda det: plot.plot_mutual_information(np.eye(2), CHAIN)),
        (TypeError, "fitted SIReNVAE", plot.plot_activity),
        (NotFittedError, "not fitted", lambda det: plot.plot_history(clone(det))),
    ],
)
def test_bad_input_is_explained(error, message, call, detector):
    with pytest.raises(error, match=message):
        call(detector)


def test_missing_matplotlib_names_the_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[plot\]"'):
        importlib.reload(plot)
