"""GraphML, with the arrowheads and groups that yEd draws. networkx's reader drops both."""

import io
from xml.etree.ElementTree import Element, ParseError, iterparse

from sklearn_grf.graph._draft import NODE_KEYS, Draft, drawn_arrow, find_arrow
from sklearn_grf.graph._read.tokens import check_depth

# The attributes whose declared default can matter.
_DEFAULTED = (*NODE_KEYS, "type", "oriented")


def parse_graphml(text: str) -> Draft:
    """Parse GraphML. A node that holds a graph is a group, and only its members are nodes."""
    root = _parse_xml(text)
    if (n_graphs := len(root.findall("graph"))) != 1:
        raise ValueError(f"The file holds {n_graphs} graphs. It must hold one.")
    if root.find(".//hyperedge") is not None:
        raise ValueError("The graph has a hyperedge. Replace it with ordinary edges.")
    names = {key.get("id"): key.get("attr.name", key.get("id")) for key in root.iter("key")}
    defaults: dict[str, dict] = {"node": {}, "edge": {}}
    for key in root.iterfind("key[default]"):
        for kind in defaults:
            if key.get("for", "all") in (kind, "all") and names[key.get("id")] in _DEFAULTED:
                defaults[kind][names[key.get("id")]] = key.findtext("default", "").strip()

    def attributes(element: Element) -> dict:
        data = element.iterfind("data")
        own = {names.get(d.get("key"), d.get("key")): (d.text or "").strip() for d in data}
        return defaults[element.tag] | own

    draft, groups = Draft(), set()
    for node in root.iter("node"):
        if (name := node.get("id")) is None or name in draft.nodes:
            raise ValueError(f"Each node needs an id of its own, but one has id={name!r}.")
        if node.find("graph") is not None or "yfiles.foldertype" in node.attrib:
            groups.add(name)
            continue
        labels = (" ".join((label.text or "").split()) for label in node.iter("NodeLabel"))
        drawn = next(filter(None, labels), None)
        draft.add_node(name, attributes(node) | ({"name": drawn} if drawn else {}))
    for graph in root.iter("graph"):
        for edge in graph.iterfind("edge"):
            ends, own = (edge.get("source"), edge.get("target")), attributes(edge)
            check_ends(draft, groups, ends)
            by_default = "false" if graph.get("edgedefault") == "undirected" else "true"
            if (heads := edge.find(".//Arrows")) is not None:
                arrow = drawn_arrow(heads.get("source", "none"), heads.get("target", "none"))
            else:
                arrow = find_arrow(own | {"directed": edge.get("directed", by_default)})
            draft.add_edge(*ends, arrow, own)
    return draft


def check_ends(draft: Draft, groups: set, ends: tuple) -> None:
    """Refuse an edge that does not run between two nodes."""
    for end, other in (ends, ends[::-1]):
        if end in groups:
            raise ValueError(
                f"An edge joins {draft.describe(other)!r} to a whole group. Draw it to each node "
                "of the group that it is meant for."
            )
        if end not in draft.nodes:
            raise ValueError(f"An edge ends at {end!r}, which is not among the nodes.")


def _parse_xml(text: str) -> Element:
    """Return the root, with no namespaces in the tags."""
    if "<!ENTITY" in text:
        raise ValueError("It defines XML entities, which can expand without bound. Remove them.")
    depth = 0
    try:
        for event, element in iterparse(io.StringIO(text.lstrip()), ["start", "end"]):
            check_depth(depth := depth + (1 if event == "start" else -1))
            element.tag = element.tag.rpartition("}")[2]
    except ParseError as error:
        raise ValueError(f"It is not valid XML: {error}.") from error
    return element
