"""A DAG reduced to positions, which is all that a torch module needs to know of it."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import networkx as nx


@dataclass(frozen=True)
class Structure:
    """Which inputs each node of a flow may read.

    The inputs are numbered: first the nodes, in any order, then the columns of the context.

    Parameters
    ----------
    parents : tuple of tuples of int
        For each node, the inputs that are its parents, in rising order.
    n_context : int, default=0
        The number of inputs that are only read, and not modelled.
    """

    parents: tuple[tuple[int, ...], ...]
    n_context: int = 0

    @classmethod
    def from_dag(
        cls, dag: nx.DiGraph, nodes: Sequence[Hashable], context: Sequence[Hashable] = ()
    ) -> "Structure":
        """Number the `nodes` of `dag`, then its `context` nodes, whose own parents are ignored."""
        position = {node: i for i, node in enumerate([*nodes, *context])}
        parents = tuple(tuple(sorted(position[p] for p in dag.pred[node])) for node in nodes)
        return cls(parents, len(context))

    @property
    def n_nodes(self) -> int:
        """The number of modelled variables."""
        return len(self.parents)

    @property
    def n_inputs(self) -> int:
        """The number of nodes and context columns."""
        return self.n_nodes + self.n_context

    @cached_property
    def children(self) -> tuple[tuple[int, ...], ...]:
        """For each input, the nodes that read it."""
        children: list[list[int]] = [[] for _ in range(self.n_inputs)]
        for node, parents in enumerate(self.parents):
            for parent in parents:
                children[parent].append(node)
        return tuple(map(tuple, children))

    def descendants(self, nodes: Iterable[int]) -> tuple[int, ...]:
        """Return `nodes` and all their descendants, in rising order."""
        found, waiting = set(nodes), list(nodes)
        while waiting:
            new = set(self.children[waiting.pop()]) - found
            found |= new
            waiting += new
        return tuple(sorted(found))

    @cached_property
    def generations(self) -> tuple[tuple[int, ...], ...]:
        """The nodes in groups, each of which reads only earlier groups and the context."""
        graph = nx.DiGraph({node: self.children[node] for node in range(self.n_nodes)})
        return tuple(tuple(sorted(nodes)) for nodes in nx.topological_generations(graph))
