"""Graphs as other tools write them: their files, and stand-ins for their objects."""

from types import SimpleNamespace

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

from sklearn_grf.graph import as_dag, bind, bind_latent, read_dag, undetermined_edges

EDGES = [("a", "b"), ("c", "b")]
CONFOUNDED = [("U_a_b", "a"), ("U_a_b", "b"), ("a", "b")]
MARKS = np.array([[0, -1, 0], [1, 0, 1], [0, -1, 0]])
BY_CHILD = np.array([[0, 0, 0], [0.5, 0, -2], [0, 0, 0]])


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (path := tmp_path / "graph.txt").write_bytes(text.encode())
        return read_dag(path, **options)

    return read


def latent_of(graph):
    return sorted(nx.get_node_attributes(graph, "latent"))


def yed(*parts, default="directed"):
    return (
        '<?xml version="1.0" encoding="UTF-8"?>\n<!-- a drawing -->\n'
        '<graphml xmlns="http://graphml.graphdrawing.org/xmlns" xmlns:y="urn:yed">'
        f'<key id="g" yfiles.type="nodegraphics"/><graph edgedefault="{default}">'
        f"{''.join(parts)}</graph></graphml>"
    )


def box(id, label, *members):
    shape = f"<y:ShapeNode><y:NodeLabel/><y:NodeLabel>{label}</y:NodeLabel></y:ShapeNode>"
    inner = f"<graph>{''.join(members)}</graph>" if members else ""
    return f'<node id="{id}"><data key="g">{shape}</data>{inner}</node>'


def line(source, target, at_source="none", at_target="standard"):
    heads = f'<y:Arc><y:Arrows source="{at_source}" target="{at_target}"/></y:Arc>'
    return f'<edge source="{source}" target="{target}"><data key="e">{heads}</data></edge>'


def yed_gml(*edges):
    nodes = [f'node [ id {i} label "{name}" gid 3 ]' for i, name in enumerate("abc")]
    lines = [f"edge [ source {a} target {b} graphics [ {drawn} ] ]" for a, b, drawn in edges]
    group = 'node [ id 3 label "All\nof them" isGroup 1 ]'
    return "\n".join(['Creator "yFiles"', "graph", "[", "directed 1", *nodes, group, *lines, "]"])


BOXES = box("n0", "a"), box("n1", "b"), box("n2", "c")


@pytest.mark.parametrize(
    "text",
    [
        "digraph { a, c -> b }",
        '/* x -> y */ DiGraph "a {name}"\n# 1\n{ a -> b [w=1; v=-.5,][u="]"]; c:p:n -> b }',
        'digraph { "" + "a" -> "\\\nb"; <c> -> b [label=<<i>x -- y; ]</i>>] }',
        "digraph { subgraph s { a } NODE [shape=box] subgraph s { c } -> b }",
        "digraph { subgraph s { edge [dir=back] } a -> b subgraph s { b -> c } }",
        "digraph { b -> { rank=same; { a } c } [dir=back] }",
        "graph { edge [dir=forward] a -- b; c -- b }",
        "/**/\ndigraph {\n 0 [\nname=a\n];\n 1 [name=b label=B]; 2 [name=c]; 0->1; 2->1 }",
        'bb="0,0,1,1"\na [e,pos="-1,2"]\nc\nb [o]\na -> b [beta=-1e-3]\nb <- c',
        "a; c; {a c} -> b",
        "DAG g { a [latent=false] a -> b <- c }",
        "a E @0.1,-2\nb O @1,2\nc 1 @3,4\n\na b @0.5,0.5\nc b\n",
        "a E\r\nb O\r\nc A\r\n\r\na b\r\nc b\r\n",
        "Graph Nodes:\na b c\n\nGraph Edges:\n1. a --> b [a --> b]:0.9;[no edge]:0.1\n2. b <-- c",
        'network "n" { property "}"; }\nvariable "a" {}\nvariable b {}\nvariable c {}\n'
        'probability ("a") { property "probability (d) {"; }\nprobability (c) {}\n'
        'probability ( b "a" c ) {}',
        ",a,b,c\na,0,-1,0\nc,0,-1,0\nb,1,0,1\n",
        yed(*BOXES, line("n0", "n1"), line("n1", "n2", "delta", "none"), default="undirected"),
        yed(
            box("n0", "outer", box("n0::n0", "inner", box("n0::n0::n0", "a")), box("n0::n1", "b")),
            box("n1", " c\n"),
            line("n0::n0::n0", "n0::n1"),
            line("n1", "n0::n1"),
        ),
        '<graphml><graph edgedefault="undirected"><node id="a"/><node id="b"/><node id="c"/>'
        '<edge source="a" target="b" directed="true"/><edge source="c" target="b" directed="1"/>'
        "</graph></graphml>",
        yed_gml((0, 1, 'targetArrow "standard"'), (1, 2, 'sourceArrow "standard"')),
        yed_gml((0, 1, 'arrow "last"'), (1, 2, 'arrow "first"')),
    ],
)
def test_what_is_drawn_is_read(read, text):
    graph = read(text)
    assert (sorted(graph), sorted(graph.edges), latent_of(graph)) == (["a", "b", "c"], EDGES, [])


@pytest.mark.parametrize(
    "text",
    [
        "Graph Nodes:\nheart rate;(blood pressure)\nGraph Edges:\n"
        "1. blood pressure --> heart rate dd nl",
        "blood%20pressure U\nheart%20rate O\n\nblood%20pressure heart%20rate",
        'dag { "blood pressure" [u] "blood pressure" -> "heart rate" }',
        'dag { {"blood pressure"} [L] "blood pressure" -> "heart rate" }',
        'digraph { "blood pressure" [latent=1.0] "heart rate" [unobserved=False]'
        ' "blood pressure" -> "heart rate" }',
        '<graphml><key id="k" for="node" attr.name="latent"><default>TRUE</default></key><graph>'
        '<node id="blood pressure"/><node id="heart rate"><data key="k">NaN</data></node>'
        '<edge source="blood pressure" target="heart rate"/></graph></graphml>',
    ],
)
def test_names_with_spaces_and_marks_of_hidden_nodes(read, text):
    graph = read(text)
    assert list(graph.edges) == [("blood pressure", "heart rate")]
    assert latent_of(graph) == ["blood pressure"]


@pytest.mark.parametrize(
    "text",
    [
        yed(*BOXES[:2], line("n0", "n1"), line("n0", "n1", "standard")),
        yed_gml((0, 1, 'targetArrow "delta"'), (0, 1, 'sourceArrow "delta" targetArrow "delta"')),
        "from,to,type\na,b,directed\nb,a,Bidirected",
        ",a,b\na,0,4\nb,5,0",
    ],
)
def test_a_bidirected_edge_beside_a_directed_one(read, text):
    assert sorted(read(text).edges) == CONFOUNDED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (yed(*BOXES, line("n0", "n1", "none", "none")), "a --- b is undirected"),
        (yed(*BOXES, line("n0", "n1", "transparent_circle")), "a o-> b is undirected"),
        (yed(BOXES[0], box("n1", "g", box("n1::n0", "b")), line("n0", "n1")), "'a' to a whole"),
        (yed(*BOXES, line("n0", "n7")), "ends at 'n7'"),
        (yed(*BOXES, box("n3", "a")), "labelled 'a'"),
        ('<?xml version="1.0"?><!DOCTYPE g [<!ENTITY a "b">]><graphml/>', "entities"),
        (yed_gml((0, 1, 'fill "#000000"')), "a --- b is undirected"),
        (yed_gml((0, 3, 'arrow "last"')), "whole group"),
        ("graph [ directed 1 node 5 ]", "networkx reports"),
        ("digraph { 2nd -> b }", "Line 1 is not valid DOT"),
        ('digraph {\n a -> "b }', "Line 2.*closing quote"),
        ("digraph { a -> b } digraph { c }", "several graphs"),
        ("digraph { a [latent=perhaps] }", "latent='perhaps'"),
        ("dag { a <-> a }", "'a' to itself"),
        ("a E @1,2\n\na b", "'b' has an edge"),
        ("network n {}\nvariable a {}\nprobability (a) { table 0.5,", "braces do not pair"),
        ("network n {}\nvariable a {}\nprobability (a {}", "found 'probability \\(a'"),
        ("# a\nb 1.5\n# c\nb 2\n", "as GraphML"),
        ('*Vertices 2\n1 "a"\n2 "b"\n*Arcs\n1 2\n', "as GraphML"),
        ("from,to,directed\na,b,FALSE", "a -- b is undirected"),
        (",a,b\na,0,-1\nb,-1,0", "a --- b is undirected"),
    ],
)
def test_what_is_unclear_is_refused(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


def nested(depth):
    return [
        "digraph" + "{" * depth + "a -> b" + "}" * depth,
        "dag" + "{" * depth + "a -> b" + "}" * depth,
        "graph [" + "a [" * (depth - 1) + "]" * depth,
        "<graphml><graph>"
        + "<desc>" * (depth - 2)
        + "</desc>" * (depth - 2)
        + "</graph></graphml>",
        "variable a " + "{" * depth + "}" * depth + "probability (a) {}",
    ]


@pytest.mark.parametrize(
    ("within", "beyond"), [*zip(nested(100), nested(101), strict=True)], ids=len
)
def test_the_limit_on_nesting(read, within, beyond):
    read(within)
    with pytest.raises(ValueError, match="more than 100 levels"):
        read(beyond)


def test_the_limits_on_size(read):
    left, right = (" ".join(f"{side}{i}" for i in range(5000)) for side in "xy")
    for heading in ("digraph", "dag"):
        with pytest.raises(ValueError, match="25,000,000 edges, above the limit"):
            read(f"{heading} {{ {{{left}}} -> {{{right}}} }}")
    for text in ("a,b\n" * 2_100_000, "digraph {" + "a->b " * 2_100_000 + "}"):
        with pytest.raises(ValueError, match="edges, above the limit"):
            read(text)
    with pytest.raises(ValueError, match="limit of 64 MB"):
        read(" " * 64_000_001)


@pytest.mark.parametrize("piece", ["probability ( ", "/* ", "variable a ", '" \n', "[", "<", " "])
@pytest.mark.parametrize("start", ["network n {}\n", "digraph {", "dag {", "graph [", "[a]["])
def test_long_malformed_files_are_refused(read, start, piece):
    """A parser that rescanned the rest of the text from each piece would take many minutes."""
    with pytest.raises(ValueError, match="Cannot read"):
        read(start + piece * 100_000)


@pytest.mark.parametrize("write", [nx.generate_gml, nx.generate_graphml])
def test_undetermined_directions_survive_a_file(read, write):
    graph = nx.DiGraph([("a", "b", {"oriented": False}), ("b", "c", {"oriented": True})])
    assert undetermined_edges(read("\n".join(write(graph)))) == [("a", "b")]
    assert undetermined_edges(as_dag(nx.to_pandas_edgelist(graph))) == [("a", "b")]


def test_numbers_in_a_file_are_names_if_the_columns_have_them(read):
    graph = read("digraph { 0 -> 1 -> 3 }")
    assert list(bind(graph, ["3", "0", "1", "4"], 4).edges) == [("0", "1"), ("1", "3")]
    assert list(bind(graph, list("abcd"), 4).edges) == [("a", "b"), ("b", "d")]
    assert list(bind_latent(graph, ["3", "1"], 2)[0].edges) == [("1", "3"), (0, "1")]
    with pytest.raises(ValueError, match="could mean the column at position"):
        bind(read("0,1,0\n0,0,0\n0,0,0"), ["2", "0", "1"], 3)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_frame_gives_its_edges_types(frame):
    def graph(*types):
        return as_dag(frame({"from": ["a", "b"], "type": types, "to": ["b", "a"]}))

    assert sorted(graph("directed", "bidirected").edges) == CONFOUNDED
    assert list(graph("-->", "<-").edges) == [("a", "b")]
    with pytest.raises(ValueError, match="b o-o a is undirected"):
        graph(None, "o-o")


@pytest.mark.parametrize(
    ("value", "is_latent"),
    [(1.0, True), ("True", True), (np.True_, True), ("False", False), (np.nan, False), (0, False)],
)
def test_the_latent_attribute_is_read_for_what_it_says(value, is_latent):
    graph = nx.DiGraph(EDGES)
    graph.nodes["a"]["latent"] = value
    assert latent_of(as_dag(graph)) == ["a"] * is_latent


def test_a_mixed_graph_of_pgmpy():
    graph = nx.MultiDiGraph([("a", "b", {"type": "directed"})])
    graph.add_edges_from([("a", "b"), ("b", "a")], type="bidirected")
    assert sorted(as_dag(graph).edges) == CONFOUNDED


def general_graph(marks, names):
    nodes = [SimpleNamespace(get_name=lambda name=name: name) for name in names]
    return SimpleNamespace(graph=np.array(marks), get_nodes=lambda: nodes)


def test_the_graphs_and_matrices_of_causal_learn():
    graph = general_graph(MARKS, "abc")
    for dag in (graph, SimpleNamespace(G=graph), {"G": graph, "score": 1.0}):
        assert sorted(as_dag(dag).edges) == EDGES
    for dag in (MARKS, sparse.csr_array(MARKS), pd.DataFrame(MARKS)):
        assert sorted(as_dag(dag).edges) == [(0, 1), (2, 1)]
    assert list(as_dag(np.array([[0, 1], [-1, 0]])).edges) == [(1, 0)]
    assert latent_of(as_dag(general_graph([[0, 1], [1, 0]], "ab"))) == ["U_a_b"]
    with pytest.raises(ValueError, match="a o-> b is undirected"):
        as_dag(general_graph([[0, 2], [1, 0]], "ab"))


def test_the_default_names_of_causal_learn_are_positions_unless_columns_have_them():
    graph = general_graph(MARKS, ["X1", "X2", "X3"])
    assert list(bind(graph, list("abc"), 3).edges) == EDGES
    assert list(bind(graph, ["X2", "X1", "X3"], 3).edges) == [("X1", "X2"), ("X3", "X2")]
    with pytest.raises(ValueError, match="no column for the node 'X1'"):
        bind(graph, list("abcd"), 4)


def test_a_fitted_model_of_lingam():
    def model(matrix):
        return SimpleNamespace(adjacency_matrix_=matrix, causal_order_=None)

    assert sorted(as_dag(model(BY_CHILD)).edges) == [(0, 1), (2, 1)]
    with pytest.raises(ValueError, match="left open whether one of the columns 0 and 1"):
        as_dag(model([[0, np.nan], [np.nan, 0]]))
    with pytest.raises(ValueError, match="Fit it first"):
        as_dag(model(None))


def test_rows_may_be_the_children(read):
    frame = pd.DataFrame(BY_CHILD, list("abc"), list("abc")).iloc[::-1]
    assert sorted(as_dag(BY_CHILD, rows="children").edges) == [(0, 1), (2, 1)]
    assert sorted(as_dag(frame, rows="children").edges) == EDGES
    assert sorted(read(frame.to_csv(), rows="children").edges) == EDGES
    for dag in (EDGES, np.array(EDGES), pd.DataFrame(EDGES), MARKS):
        with pytest.raises(ValueError, match="plain adjacency matrix"):
            as_dag(dag, rows="children")
    for text in ("from,to\na,b", "digraph { a -> b }"):
        with pytest.raises(ValueError, match="plain adjacency matrix"):
            read(text, rows="children")
