"""Condition a nodewise flow on any cells of each row: for gaps, imputation and evidence.

An unknown node with no known descendant integrates to one, and is simply drawn from its parents.
The other unknown nodes of a row fall into *puzzles*, which share no child and so are independent.
Puzzles of like size are solved together by sequential Monte Carlo.
"""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from sklearn_grf.graph import Structure
from sklearn_grf.nn.flows._nodewise import Interventions, NodewiseFlow
from sklearn_grf.nn.nodes._mechanisms import Mechanisms
from sklearn_grf.nn.noise import Noise
from sklearn_grf.nn.queries._puzzles import Puzzles
from sklearn_grf.nn.queries._tempering import temper

# Puzzles are solved in batches of about this many terms times particles.
_BATCH = 2**19
# Other gaps are drawn for this many nodes at once, in tiles of about this many cells times draws.
_PART_NODES, _TILE = 32, 2**14


class Conditioned(NamedTuple):
    """The answer for each row.

    Attributes
    ----------
    terms : Tensor of shape (n_rows, n_nodes)
        Each puzzle's log-evidence, shared equally among its known nodes; NaN for other cells.
    draws : Tensor of shape (n_rows, n_draws, n_nodes)
    effective_size : Tensor of shape (n_rows,)
        About how many independent draws the particles of the row's hardest puzzle are worth.
    """

    terms: Tensor
    draws: Tensor
    effective_size: Tensor


@torch.no_grad()
def condition(
    flow: NodewiseFlow,
    x: Tensor,
    n_particles: int,
    noise: Noise,
    *,
    n_draws: int = 0,
    n_moves: int = 3,
    do: Interventions | None = None,
) -> Conditioned:
    """Integrate over the NaN cells of x, and draw them given the others.

    Parameters
    ----------
    flow : NodewiseFlow
        A flow without a context.
    x : Tensor of shape (n_rows, n_nodes)
    n_particles : int
        The least number of particles in a puzzle; a large one gets more.
    noise : Noise
    n_draws : int, default=0
        At most `n_particles`.
    n_moves : int, default=3
        The least number of Metropolis steps after each resampling; a large puzzle gets more.
    do : dict, optional
        Interventions on unknown nodes.
    """
    terms, effective_size = torch.full_like(x, torch.nan), x.new_full((len(x),), torch.inf)
    # Each cell's draws lie together. The last cell is the input of zeros that padding reads.
    draws = torch.nn.functional.pad(x, (0, 1))[..., None].repeat(1, 1, n_draws).mT
    gaps = x.isnan().cpu().numpy()
    if not len(x):
        return Conditioned(terms, draws[..., :-1], effective_size)
    unknown = informed_gaps(flow.structure, gaps)
    puzzle_of = _label_puzzles(flow.structure, gaps, unknown)
    rows, nodes = np.nonzero(puzzle_of >= 0)
    order = np.argsort(puzzle_of[rows, nodes], kind="stable")
    rows, nodes = rows[order], nodes[order]
    labels = puzzle_of[rows, nodes]
    widths = 2 ** np.ceil(np.log2(np.bincount(labels, unknown[rows, nodes]).clip(1)))[labels]
    depth = _depths(flow.structure, unknown)

    for width in np.unique(widths).astype(int).tolist():
        size = max(n_particles, min(n_particles * width // 8, 2048))
        # Too few steps in many dimensions bias the evidence, though hardly a single draw.
        moves = n_moves if n_draws == 1 else max(n_moves, min(width // 2, 16))
        members = np.flatnonzero(widths == width)
        starts = np.flatnonzero(np.diff(labels[members], prepend=-1))
        cuts = starts[1:][np.diff(starts * max(size, 64) // _BATCH) > 0]
        for batch in np.split(members, cuts):
            puzzles = Puzzles(flow, x, depth, rows[batch], nodes[batch], labels[batch], width, do)
            own_noise = noise[puzzles.row].fork(puzzles.first_node)
            solved = temper(puzzles, size, moves, own_noise, n_draws)
            puzzles.write(solved.log_evidence, solved.positions, terms, draws)
            effective_size.scatter_reduce_(0, puzzles.row, solved.effective_size, "amin")

    if n_draws:
        _draw_ancestrally(flow, draws, gaps & ~unknown, noise, do or {})
    return Conditioned(terms, draws[..., :-1], effective_size)


def complete(flow: NodewiseFlow, x: Tensor, n_draws: int, noise: Noise) -> Tensor:
    """Return draws of shape (n_rows, n_draws, n_nodes) that keep each row's known values."""
    return condition(flow, x, max(n_draws, 32), noise, n_draws=n_draws).draws


def filled(flow: NodewiseFlow, x: Tensor, noise: Noise) -> Tensor:
    """Return x with one draw in its gaps."""
    if not (rows := x.isnan().any(1)).any():
        return x
    return x.index_put((rows,), complete(flow, x[rows], 1, noise[rows])[:, 0])


def _draw_ancestrally(
    flow: NodewiseFlow, draws: Tensor, free: NDArray, noise: Noise, do: Interventions
) -> None:
    """Draw the `free` cells from their parents, in place, at no cost for the other cells."""
    counts, n_draws = free.sum(axis=0), draws.shape[1]
    for generation in map(np.array, flow.structure.generations):
        nodes = generation[counts[generation] > 0]
        nodes = nodes[counts[nodes].argsort(kind="stable")]
        for places, part in flow.mechanisms(nodes, _PART_NODES):
            # Each node's free rows come first. Others fill up to the longest, and are not kept.
            own = torch.as_tensor(free[:, nodes[places]].T, device=draws.device)
            is_free, order = own.byte().sort(dim=1, descending=True, stable=True)
            longest, step = counts[nodes[places[-1]]], max(1, _TILE // (len(own) * n_draws))
            for first in range(0, longest, step):
                tile = slice(first, min(first + step, longest))
                _draw_cells(part, draws, order[:, tile], is_free[:, tile] > 0, noise)
        for node in do.keys() & set(generation.tolist()):
            draws[..., node] = do[node](draws[..., node].flatten()).view(draws.shape[:2])


def _draw_cells(part: Mechanisms, draws: Tensor, rows: Tensor, kept: Tensor, noise: Noise) -> None:
    """Draw each node of `part` in its own `rows`, of shape (n_nodes, n_cells)."""
    nodes, shape = part.nodes[:, None].expand_as(rows), (rows.numel(), draws.shape[1])
    own = noise[rows.flatten()].fork(nodes.flatten())
    uniform, gaussian = own.uniform(*shape, like=draws), own.normal(*shape, like=draws)
    given = part(draws[rows[:, None], :, part.sources[..., None]].flatten(2))
    drawn = part.settle(given.draw(uniform.view(len(rows), -1), gaussian.view(len(rows), -1)))
    draws[rows[kept], :, nodes[kept]] = drawn.view(*rows.shape, -1)[kept]


def informed_gaps(structure: Structure, gaps: NDArray) -> NDArray:
    """Return the gaps that have a known descendant."""
    informative = np.asfortranarray(~gaps)
    n_gaps = gaps.sum(axis=0)
    for generation in reversed(structure.generations):
        for node in generation:
            if n_gaps[node] and (children := structure.children[node]):
                informative[:, node] |= informative[:, children].any(axis=1)
    return gaps & informative


def _label_puzzles(structure: Structure, gaps: NDArray, unknown: NDArray) -> NDArray:
    """Number the puzzles. Each has unknown cells and their known children; other cells get -1."""
    n_nodes = structure.n_nodes
    edges = [(parent, node) for node, own in enumerate(structure.parents) for parent in own]
    parents, children = np.array(edges, dtype=int).reshape(-1, 2).T
    rows, edge = np.nonzero(unknown[:, parents] & (unknown | ~gaps)[:, children])
    links = np.stack([rows * n_nodes + parents[edge], rows * n_nodes + children[edge]])
    cells, ends = np.unique(links, return_inverse=True)
    graph = coo_array((np.ones(len(rows)), ends.reshape(2, -1)), shape=(len(cells),) * 2)
    labels = np.full(gaps.size, -1)
    labels[cells] = connected_components(graph, directed=False)[1]
    return labels.reshape(gaps.shape)


def _depths(structure: Structure, unknown: NDArray) -> NDArray:
    """Return the length of the longest chain of unknown cells that ends in each cell."""
    depth = np.asfortranarray(unknown, dtype=np.int32)
    n_unknown = unknown.sum(axis=0)
    for generation in structure.generations[1:]:
        for node in generation:
            if n_unknown[node]:
                depth[:, node] *= 1 + depth[:, structure.parents[node]].max(axis=1)
    return depth
