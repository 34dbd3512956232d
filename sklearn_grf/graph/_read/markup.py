"""GraphML and GML, through networkx."""

from xml.etree.ElementTree import ParseError

import networkx as nx

from sklearn_grf.graph._read.draft import Draft


def parse_graphml(text: str) -> Draft:
    """Parse GraphML."""
    try:
        return _to_draft(nx.parse_graphml(text))
    except (nx.NetworkXError, ParseError) as error:
        raise ValueError(f"networkx reports: {error}") from error


def parse_gml(text: str) -> Draft:
    """Parse GML."""
    try:
        return _to_draft(nx.parse_gml(text, label=None))
    except nx.NetworkXError as error:
        raise ValueError(f"networkx reports: {error}") from error


def _to_draft(graph: nx.Graph) -> Draft:
    draft = Draft()
    for node, attributes in graph.nodes(data=True):
        draft.add_node(str(node), attributes)
    if not graph.is_directed() and graph.size():
        edge = next(iter(graph.edges()))
        left, right = (graph.nodes[node].get("label", node) for node in edge)
        raise ValueError(
            f"The graph is undirected, with edges such as {left} -- {right}. If each edge runs "
            "from its source to its target, say so: 'directed 1' in GML, "
            'edgedefault="directed" in GraphML.'
        )
    for parent, child in graph.edges():
        draft.add_edge(str(parent), str(child))
    return draft
