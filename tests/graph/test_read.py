import json
import os
from pathlib import Path

import networkx as nx
import pytest

from sklearn_grf.graph import as_dag, read_dag

EDGES = [("a", "b"), ("c", "b")]


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        path = tmp_path / "graph.txt"
        path.write_bytes(text.encode())
        return read_dag(path, **options)

    return read


def latent_of(graph):
    return sorted(nx.get_node_attributes(graph, "latent"))


def numbered(attribute):
    graph = nx.DiGraph([(0, 1), (2, 1)])
    nx.set_node_attributes(graph, dict(enumerate("abc")), attribute)
    return graph


@pytest.mark.parametrize(
    "text",
    [
        "from,to\na,b\nc,b\n",
        "a,b\nc,b",
        "sep=;\na;b\nc;b",
        "\ufeffFrom;To\r\n\r\n a ; b \r\n;\r\nc;b\r\n",
        "to\tfrom\nb\ta\nb\tc\n",
        "# made by hand\na b\nc  b\n",
        "My graph,,\n,,\n,from,to\n,a,b\n,c,b\n",
        '"","from","to"\n"1","a","b"\n"2","c","b"\n',
        '"from" "to"\n"1" "a" "b"\n"2" "c" "b"\n',
        "source,target,weight\na,b,0.5\nc,b,2\n",
        "from,to\na,b\nfrom,to\nc,b\n",
        "from,edge,to\na,->,b\nb,<-,c\n",
        ",a,b,c\na,0,1,0\nb,0,0,0\nc,0,1,0\n",
        "node;a;b;c\nc;0;-0,5;0\na;0;1,5;0\nb;0;0;0\n",
        ",a,b,c\na,,1,\nb,,,\nc,,1,\n",
        "a,b,c\n0,1,0\n0,0,0\n0,1,0\n",
        '"a" "b" "c"\n"a" FALSE TRUE FALSE\n"b" FALSE FALSE FALSE\n"c" FALSE TRUE FALSE\n',
        'digraph G { node [shape=box]; rankdir=LR; "a" -> b:n; c -> b [label="x--y"] }',
        "// note\nstrict digraph {\n subgraph cluster_0 { a -> b }\n b -> c [dir=back]\n}",
        "digraph { {a c} -> b; a -> c [style=invis] }",
        "digraph { 0 [label=a]; 1 [label=b]; 2 [label=c]; edge [dir=both, arrowtail=none];"
        " 0 -> 1; 2 -> 1 }",
        'dag {\nbb="0,0,1,1"\na [exposure,pos="1,2"]\na -> b [pos="0,1"]\nb <- "c"\n}',
        "dag{ a->b<-c }",
        "dag { {a c} -> b }",
        "a -> b\nc -> b\n",
        "[a][c][b|a:c]\n",
        "Graph Nodes:\na;b;c\n\nGraph Edges:\n1. a --> b dd nl\n2. c --> b\n\n"
        "Graph Attributes:\nBIC: 3\n",
        "network n {}\nvariable a {}\nvariable b {}\nvariable c {}\n// variable d {}\n"
        "probability ( a ) {}\nprobability(c){}\nprobability ( b | a, c ) { (x, y) 0.5; }",
        "\n".join(nx.generate_gml(nx.DiGraph(EDGES))),
        "\n".join(nx.generate_graphml(nx.DiGraph(EDGES))),
        "\n".join(nx.generate_graphml(numbered("name"))),
    ],
)
def test_one_graph_in_many_forms(read, text):
    graph = read(text)
    assert (sorted(graph), sorted(graph.edges), latent_of(graph)) == (["a", "b", "c"], EDGES, [])


@pytest.mark.parametrize(
    ("text", "edges"),
    [
        ("0,1,0\n0,0,0\n0,1,0\n", [(0, 1), (2, 1)]),
        ("0,1\n2,1\n", [(0, 1), (2, 1)]),
        ("0,1\n2,1\n3,0\n", [(0, 1), (2, 1), (3, 0)]),
        ("0,0\n1,0\n", [(1, 0)]),
        (",0,1\n0,0,0\n1,1,0\n", [(1, 0)]),
        ("from,to\n1,2\n", [("1", "2")]),
        ("a,b\n0,0\n1,0\n", [("b", "a")]),
        ("NA,null\n", [("NA", "null")]),
        ("from;to\nweight, kg;Größe\n", [("weight, kg", "Größe")]),
        ("from,to\nblood pressure,#visits\n", [("blood pressure", "#visits")]),
        ("from,to\ngraph,network\nnetwork,dag\n", [("graph", "network"), ("network", "dag")]),
        ('dag { "blood pressure" -> y.1 }', [("blood pressure", "y.1")]),
    ],
)
def test_names_and_positions(read, text, edges):
    assert sorted(read(text).edges) == edges


@pytest.mark.parametrize(
    "text",
    [
        'dag { u [latent,pos="1,2"] u -> x [latent] lone [label="latent"] }',
        'digraph { u [observed="no"]; x [latent=false]; lone; u -> x }',
        "Graph Nodes:\n(u),x,lone\n\nGraph Edges:\n1. u --> x\n",
    ],
)
def test_marked_and_isolated_nodes(read, text):
    graph = read(text)
    assert (sorted(graph), latent_of(graph)) == (["lone", "u", "x"], ["u"])


@pytest.mark.parametrize(
    "text",
    [
        "dag { y <-> x; x <-> y; x -> y }",
        "digraph { x -> y; x -> y [dir=both] }",
        "Graph Nodes:\nx;y\nGraph Edges:\n1. x --> y\n2. x <-> y\n",
    ],
)
def test_a_bidirected_edge_becomes_a_hidden_parent(read, text):
    graph = read(text)
    assert set(graph.edges) == {("x", "y"), ("U_x_y", "x"), ("U_x_y", "y")}
    assert latent_of(graph) == ["U_x_y"]


def test_a_hidden_parent_takes_a_free_name(read):
    assert latent_of(read("dag { x <-> y; U_x_y }")) == ["U_x_y_"]


def test_a_doubtful_first_row_needs_to_be_told(read):
    text = "p,q\na,b\nc,b\n"
    with pytest.raises(ValueError, match=r"Line 1 \(p, q\) could be a header or an edge"):
        read(text)
    assert sorted(read(text, header=True).edges) == EDGES
    assert sorted(read(text, header=False).edges) == [*EDGES, ("p", "q")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (" \n", "is empty"),
        ("from,to\na,b\nb,a\n", "cycle: a -> b -> a"),
        ("from,to\na,b\nc,\n", r"Line 3 \(c, \) lacks a parent or a child"),
        ("from,to\na,b,c\n", "Line 2.*too many cells"),
        ("from,to,type\na,b,undirected\n", "a -- b is undirected"),
        ("a,b,1\nc,b,2\n", "needs a header with 'from' and 'to'"),
        (",a,b\na,0,x\nb,0,0\n", "Line 2 has 'x'"),
        (",a,b\na,0,1\nB,0,0\n", "only one of them has 'B', 'b'"),
        ("a,b,c\n,1,\n,,\n,1,\n", "with 0 for no edge"),
        ("from,to\n0,1,0.5\n2,1,0.7\n", "too many cells"),
        ("graph { a -- b }", "a --- b is undirected"),
        ("digraph { a -- b }", "a -- b is undirected"),
        ("digraph { subgraph s { edge [dir=none]; a -> b } }", "a --- b is undirected"),
        ("digraph {\na -> b\n", "not valid DOT"),
        ("pdag { a -- b }", "a -- b is undirected"),
        ("pag { a @-> b }", "PAG"),
        ("dag { a -> b", "must end with"),
        ("dag { a -> }", "Expected a node"),
        ("blood pressure -> y", "double quotes: 'blood pressure'"),
        ("Graph Nodes:\na;b\nGraph Edges:\n1. a o-> b\n", "a o-> b is undirected"),
        ("Graph Nodes:\na;b\nGraph Edges:\n1. a --> c\n", "'c'.*is not listed"),
        ("[a][b|a:c]", "'c', a parent of 'b', has no entry"),
        ("[a][b|a", r"found '\[b\|a'"),
        ("network n {}\nvariable a {}\nvariable b {}\nprobability (a) {}", "'b' needs both"),
        ("\n".join(nx.generate_gml(nx.Graph(EDGES))), "undirected.*a -- b"),
        ("\n".join(nx.generate_graphml(nx.Graph(EDGES))), "a -- b is undirected"),
        ("<graphml><graph>", "as graphml"),
    ],
)
def test_refusals(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


@pytest.mark.parametrize("slip", ["Café", "café.", "cafe\u0301"])
def test_two_spellings_of_a_name_are_pointed_out(read, slip):
    with pytest.warns(UserWarning, match="read as two nodes"):
        assert len(read(f"from,to\na,café\n{slip},b\n")) == 4


def test_format_overrides_the_content(read):
    assert list(read("[a][b],[c]", format="csv").edges) == [("[a][b]", "[c]")]
    with pytest.raises(ValueError, match="format must be one of"):
        read("a,b", format="xlsx")


def test_a_path_is_a_dag_and_must_be_utf8(tmp_path):
    path = tmp_path / "edges.csv"
    path.write_text("é,b", encoding="utf-8")
    assert list(as_dag(path).edges) == list(as_dag(str(path)).edges) == [("é", "b")]
    path.write_text("é,b", encoding="cp1252")
    with pytest.raises(ValueError, match="not text in UTF-8"):
        as_dag(path)


@pytest.mark.skipif(
    "SKLEARN_GRF_REFERENCE_DATA" not in os.environ, reason="needs SKLEARN_GRF_REFERENCE_DATA"
)
def test_published_files():
    folder = Path(os.environ["SKLEARN_GRF_REFERENCE_DATA"], "graphs")
    for name, expected in json.loads((folder / "expected.json").read_text()).items():
        edges = set(map(tuple, expected["edges"]))
        if not nx.is_directed_acyclic_graph(nx.DiGraph(list(edges))):
            with pytest.raises(ValueError, match="has a cycle"):
                read_dag(folder / name)
            continue
        graph = read_dag(folder / name)
        added = set(graph) - set(expected["nodes"])
        assert added <= set(latent_of(graph)), name
        assert len(added) == (folder / name).read_text().count("<->"), name
        graph.remove_nodes_from(added)
        assert (set(graph), set(graph.edges)) == (set(expected["nodes"]), edges), name
