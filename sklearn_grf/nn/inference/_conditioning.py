"""Condition a nodewise flow on any cells of each row: for scores, imputation and evidence.

An unknown node with no known descendant integrates to one, and is simply drawn from its parents.
The other unknown nodes of a row fall into *blocks* of missing variables, which share no child and so are independent.
Blocks of like size are solved together by sequential Monte Carlo.
"""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from sklearn_grf.graph import Structure
from sklearn_grf.nn.flows import Interventions, NodewiseFlow
from sklearn_grf.nn.inference._blocks import Blocks
from sklearn_grf.nn.inference._smc import temper
from sklearn_grf.nn.nodes import Mechanisms
from sklearn_grf.nn.noise import Noise

# Fewer particles than this would bias even a single draw.
_MIN_PARTICLES = 32
# Blocks are solved in batches of about this many terms times particles.
_BATCH = 2**19
# Other missing values are drawn for this many nodes at once, in tiles of about this many cells times draws.
_PART_NODES, _TILE = 32, 2**14


class Conditioned(NamedTuple):
    """The answer for each row.

    Attributes
    ----------
    terms : Tensor of shape (n_rows, n_nodes)
        Each block's log-evidence, shared equally among its known nodes; NaN for other cells.
    draws : Tensor of shape (n_rows, n_draws, n_nodes)
    effective_size : Tensor of shape (n_rows,)
        About how many independent draws the particles of the row's hardest block are worth.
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
    intervened: NDArray | None = None,
) -> Conditioned:
    """Integrate over the NaN cells of x, and draw them given the others.

    Parameters
    ----------
    flow : NodewiseFlow
        A flow without a context.
    x : Tensor of shape (n_rows, n_nodes)
    n_particles : int
        The least number of particles in a block; a large one gets more.
    noise : Noise
    n_draws : int, default=0
        At most `n_particles`.
    n_moves : int, default=3
        The least number of Metropolis steps after each resampling; a large block gets more.
    do : dict, optional
        Interventions on unknown nodes.
    intervened : ndarray of bool, of shape (n_rows, n_nodes), optional
        Known values that were set, and so say nothing about their parents.
    """
    terms, effective_size = torch.full_like(x, torch.nan), x.new_full((len(x),), torch.inf)
    # Each cell's draws lie together. The last cell is the input of zeros that padding reads.
    draws = torch.nn.functional.pad(x, (0, 1))[..., None].repeat(1, 1, n_draws).mT
    missing = x.isnan().cpu().numpy()
    if not len(x):
        return Conditioned(terms, draws[..., :-1], effective_size)
    evidence = ~missing if intervened is None else ~missing & ~intervened
    unknown = informed_missing(flow.structure, missing, evidence)
    block_of = _label_blocks(flow.structure, evidence, unknown)
    rows, nodes = np.nonzero(block_of >= 0)
    order = np.argsort(block_of[rows, nodes], kind="stable")
    rows, nodes = rows[order], nodes[order]
    labels = block_of[rows, nodes]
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
            blocks = Blocks(flow, x, depth, rows[batch], nodes[batch], labels[batch], width, do)
            own_noise = noise[blocks.row].fork(blocks.first_node)
            solved = temper(blocks, size, moves, own_noise, n_draws)
            blocks.write(solved.log_evidence, solved.positions, terms, draws)
            effective_size.scatter_reduce_(0, blocks.row, solved.effective_size, "amin")

    if n_draws:
        _draw_ancestrally(flow, draws, missing & ~unknown, noise, do or {})
    return Conditioned(terms, draws[..., :-1], effective_size)


def complete(flow: NodewiseFlow, x: Tensor, n_draws: int, noise: Noise) -> Tensor:
    """Return draws of shape (n_rows, n_draws, n_nodes) that keep each row's known values."""
    return condition(flow, x, max(n_draws, _MIN_PARTICLES), noise, n_draws=n_draws).draws


def filled(
    flow: NodewiseFlow, x: Tensor, noise: Noise, intervened: NDArray | None = None
) -> Tensor:
    """Return x with one draw for each missing value."""
    if not (rows := x.isnan().any(1)).any():
        return x
    own = None if intervened is None else intervened[rows.cpu().numpy()]
    answer = condition(flow, x[rows], _MIN_PARTICLES, noise[rows], n_draws=1, intervened=own)
    return x.index_put((rows,), answer.draws[:, 0])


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
    drawn = part.project(given.draw(uniform.view(len(rows), -1), gaussian.view(len(rows), -1)))
    draws[rows[kept], :, nodes[kept]] = drawn.view(*rows.shape, -1)[kept]


def informed_missing(structure: Structure, missing: NDArray, evidence: NDArray) -> NDArray:
    """Return the missing values from which a path of missing values leads to evidence."""
    informative, n_missing = np.array(evidence, order="F"), missing.sum(axis=0)
    for generation in reversed(structure.generations):
        for node in generation:
            if n_missing[node] and (children := structure.children[node]):
                informative[:, node] |= missing[:, node] & informative[:, children].any(axis=1)
    return missing & informative


def _label_blocks(structure: Structure, evidence: NDArray, unknown: NDArray) -> NDArray:
    """Number the blocks. Each has unknown cells and their known children; other cells get -1."""
    n_nodes = structure.n_nodes
    edges = [(parent, node) for node, own in enumerate(structure.parents) for parent in own]
    parents, children = np.array(edges, dtype=int).reshape(-1, 2).T
    rows, edge = np.nonzero(unknown[:, parents] & (unknown | evidence)[:, children])
    links = np.stack([rows * n_nodes + parents[edge], rows * n_nodes + children[edge]])
    cells, ends = np.unique(links, return_inverse=True)
    graph = coo_array((np.ones(len(rows)), ends.reshape(2, -1)), shape=(len(cells),) * 2)
    labels = np.full(unknown.size, -1)
    labels[cells] = connected_components(graph, directed=False)[1]
    return labels.reshape(unknown.shape)


def _depths(structure: Structure, unknown: NDArray) -> NDArray:
    """Return the length of the longest chain of unknown cells that ends in each cell."""
    depth = np.asfortranarray(unknown, dtype=np.int32)
    n_unknown = unknown.sum(axis=0)
    for generation in structure.generations[1:]:
        for node in generation:
            if n_unknown[node]:
                depth[:, node] *= 1 + depth[:, structure.parents[node]].max(axis=1)
    return depth
