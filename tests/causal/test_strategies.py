"""Identification, against d-separation and against exact effects in random linear networks."""

from itertools import combinations

import networkx as nx
import numpy as np
import pytest

from sklearn_grf.causal import find_confounding, identify
from sklearn_grf.causal._identify import NotIdentifiedError, spoiled_by_setting
from sklearn_grf.causal._paths import open_paths
from sklearn_grf.graph import confounded_children


def graph(text):
    """Read edges such as "at ty", between nodes of one letter."""
    return nx.DiGraph(map(tuple, text.split()))


def strategy(text, mediators=""):
    return identify(graph(text), "uv", "t", "y", list(mediators))


def random_question(seed):
    rng = np.random.default_rng(seed)
    weights = np.triu(rng.uniform(0.5, 1.5, (8, 8)) * (rng.random((8, 8)) < 0.35), 1)
    treatment = int(rng.integers(2, 6))
    hidden = {j for j in range(7) if j != treatment and rng.random() < (0.6 if j < 2 else 0.15)}
    return nx.from_numpy_array(weights, create_using=nx.DiGraph), weights, hidden, treatment


def test_open_paths_agree_with_d_separation():
    for seed in range(40):
        dag, _, given, source = random_question(seed)
        paths = open_paths(dag, source, given)
        for node in set(dag) - {source}:
            assert (node in paths) != nx.is_d_separator(dag, {source}, {node}, given - {node})
        for path in paths.values():
            for one, arrow, other in zip(path[::2], path[1::2], path[2::2], strict=False):
                assert dag.has_edge(one, other) if arrow == "->" else dag.has_edge(other, one)


def test_every_strategy_gives_the_true_effect_of_a_linear_network():
    methods = []
    for seed in range(1200):
        dag, weights, hidden, t = random_question(seed)
        if not nx.has_path(dag, t, 7):
            continue
        try:
            found = identify(dag, hidden, t, 7, [])
        except NotIdentifiedError:
            continue
        total = np.linalg.inv(np.eye(8) - weights)

        def slopes(target, inputs, given, covariance=total.T @ total):
            columns = [*inputs, *given]
            solved = np.linalg.solve(covariance[columns][:, columns], covariance[columns, target])
            return solved[: len(inputs)]

        for given in (found.covariates, found.covariates + found.modifiers):
            if found.instruments:
                effect = slopes(7, found.instruments, given) / slopes(t, found.instruments, given)
            elif found.mediators:
                first = [slopes(m, [t], given)[0] for m in found.mediators]
                effect = slopes(7, found.mediators, [t, *given]) @ first
            else:
                effect = slopes(7, [t], given)
            assert effect == pytest.approx(total[t, 7]), seed
        assert hidden.isdisjoint(found.covariates + found.mediators + found.instruments)
        assert found.instruments or find_confounding(dag, hidden, [t], 7) is None
        methods.append(found.method)
    assert set(methods) == {"back door", "front door", "instrument"}


def test_a_back_door_is_found_whenever_some_set_blocks_it():
    for seed in range(150):
        dag, _, hidden, t = random_question(seed)
        if not nx.has_path(dag, t, 7):
            continue
        severed = nx.restricted_view(dag, [], list(dag.out_edges(t)))
        allowed = set(dag) - hidden - nx.descendants(dag, t) - {t}
        sets = (set(each) for size in range(7) for each in combinations(allowed, size))
        exists = any(nx.is_d_separator(severed, {t}, {7}, each) for each in sets)
        try:
            assert (identify(dag, hidden, t, 7, []).method == "back door") == exists
        except NotIdentifiedError:
            assert not exists


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("zt at ab by py ty", "bp"),  # the outcome's causes, and no instrument
        ("ut uc vc vy ty", ""),  # no collider
        ("at ay tm my pm", "ap"),  # a mediator's causes, and no mediator
        ("at ua uy ty", "a"),
    ],
)
def test_the_adjustment_set_is_the_efficient_one(text, expected):
    assert sorted(strategy(text).covariates) == list(expected)


def test_a_collider_cannot_define_subgroups():
    assert strategy("ut uc vc vy ty zt").modifiers == ("z",)


def test_a_refusal_names_the_path_and_what_to_measure():
    with pytest.raises(ValueError, match=r"is not identified: the path t <- .*Measure '[uv]'"):
        strategy("ut ua va vy ay ty")
    with pytest.raises(ValueError, match="is identified, but not by the back door"):
        strategy("ut um tl lm my vl vy")


def test_mediation_needs_every_confounder_of_the_mediator():
    with pytest.raises(ValueError, match="m <- u -> y"):
        strategy("tm my ty um uy", "m")
    with pytest.raises(ValueError, match="'l' responds to the treatment"):
        strategy("tl lm ly my ty", "m")
    with pytest.raises(ValueError, match="must lie on a directed path"):
        strategy("tm ty", "m")
    assert strategy("tl lm ly my ty am ay", "lm").covariates == ("a",)


def test_an_effect_that_hangs_on_an_undetermined_edge_is_refused():
    dag = graph("at ay ty bc cy")
    dag.edges["b", "c"]["oriented"] = False
    assert sorted(identify(dag, [], "t", "y", []).covariates) == ["a", "c"]
    dag.edges["a", "t"]["oriented"] = False
    with pytest.raises(ValueError, match="whether 't' causes 'a' or the reverse"):
        identify(dag, [], "t", "y", [])


@pytest.mark.parametrize(("text", "nodes"), [("at ay tm my yd", "my"), ("ut uy tm my", "utmy")])
def test_setting_a_node_spoils_rows_only_where_a_regression_changes(text, nodes):
    assert spoiled_by_setting(graph(text), strategy(text), "t", "y") == set(nodes)


@pytest.mark.parametrize(
    ("text", "treatments", "link"),
    [
        ("ut uy ty", "t", "t <- u -> y"),
        ("ut uy tm my", "t", None),
        ("ut um tm my", "t", "t <- u -> m"),
        ("ut um tm my", "tm", None),
        ("zt ty ut uy", "t", "t <- u -> y"),
        ("az zt ty ua ut va vy", "t", None),  # Pearl's napkin
        ("ut ud td ty", "t", None),
        ("ut ua va vy ay ty", "t", "t <- u -> a <- v -> y"),
        ("ut ua va vy ty", "t", None),
    ],
)
def test_find_confounding_on_known_graphs(text, treatments, link):
    dag = graph(text)
    assert find_confounding(dag, set("uv") & set(dag), treatments, "y") == link


def test_find_confounding_passes_what_tian_and_pearls_criterion_does():
    for seed in range(100):
        dag, _, hidden, t = random_question(seed)
        ancestral = dag.subgraph(nx.ancestors(dag, 7) | {7, t})
        link = find_confounding(dag, hidden, [t], 7)
        assert link is None or confounded_children(ancestral, hidden & set(ancestral), t)
