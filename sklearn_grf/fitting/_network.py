"""Fit a Bayesian network by maximum likelihood, which separates by node."""

import copy
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sklearn_grf.fitting._em import Step, draw_missing, stochastic_em
from sklearn_grf.fitting._family import left_out_together
from sklearn_grf.fitting._flows import START_ROWS
from sklearn_grf.fitting._moments import match_moments
from sklearn_grf.fitting._normal_em import normal_draws
from sklearn_grf.fitting._selection import shrink_networks
from sklearn_grf.fitting._terms import fit_terms, needs_no_network, term_offsets
from sklearn_grf.graph import Structure
from sklearn_grf.nn.densities import NetworkDensity
from sklearn_grf.nn.flows import NodewiseFlow
from sklearn_grf.nn.inference import informed_missing
from sklearn_grf.table import Data, Table
from sklearn_grf.training import Trainer

# EM's first rounds fit only the start, and only to some rows. Then a pilot fit trains briefly.
_EM_ROUNDS, _EM_ROWS = 4, 1500
# A node's first fit is to the rows in which its family is complete, if there are this many.
_FEW_COMPLETE, _COMPLETE_PER_PARENT = 20, 3
# A family that is complete in a smaller share of the rows needs a better start than a hot deck.
_MOSTLY_COMPLETE = 0.5
_PILOT_RECIPE = {"max_epochs": 20, "patience": 4}
# The rows for the start of a node that is not trained.
_SKETCH_ROWS = 1500


def fit_network(
    module: NetworkDensity,
    data: Data,
    trainer: Trainer,
    table: Table | None = None,
    *,
    asserted: bool = False,
    terms: bool = True,
    nodes: Sequence[int] | None = None,
) -> Data:
    """Fit every node's model, in place, and return the rows with their missing values drawn.

    Parameters
    ----------
    module : NetworkDensity
        Untrained, and on the trainer's device.
    data : Data
        Canonical rows of standardised values: the nodes, and then any context.
    trainer : Trainer
    table : Table, optional
        The nodes' units and formulas. Without it, no moments are matched.
    asserted : bool, default=False
        Whether the user gave the edges. Their linear effects are then believed, and not shrunk.
    terms : bool, default=True
        Whether nodes that need more than their start and their small network get it.
    nodes : sequence of int, optional
        The nodes to train, if not all. The others get only their start, from some of the rows.
    """
    flow, scored = module.flow, _scored(module.flow.structure, data)
    if not data.observed.all():
        data = _complete(module, data, scored, trainer, nodes)
    _start(flow, data, scored, trainer, asserted, nodes)
    scored = _only(nodes, scored)
    offset = fit_terms(flow, data, scored, table, asserted, trainer) if terms else None
    _train(module, data, scored, offset, trainer)
    if table is not None:
        match_moments(
            flow, range(flow.structure.n_nodes), data, scored, offset, table, asserted, trainer.seed
        )
    return data


def train_network(
    module: NetworkDensity, data: Data, trainer: Trainer, table: Table, asserted: bool
) -> Data:
    """Train a network further, as `fit_network` does. A node changes only if held-out rows gain."""
    flow, scored = module.flow, _scored(module.flow.structure, data)
    data = draw_missing(flow, data, trainer.seed)
    offset = term_offsets(flow, data)
    changed = _train(module, data, scored, offset, trainer).nonzero()[:, 0].tolist()
    match_moments(flow, changed, data, scored, offset, table, asserted, trainer.seed)
    return data


def _scored(structure: Structure, data: Data) -> NDArray:
    """Return the values that count for their own node, once the missing ones are drawn.

    A missing value that no evidence depends on drops out of the likelihood exactly.
    """
    missing, natural = (mask[:, : structure.n_nodes] for mask in (~data.observed, data.natural))
    evidence = ~missing & natural
    return evidence | informed_missing(
        structure, missing, ~missing & ~data.intervened[:, : structure.n_nodes]
    )


def _only(nodes: Sequence[int] | None, scored: NDArray) -> NDArray:
    return scored if nodes is None else scored & np.isin(np.arange(scored.shape[1]), nodes)


def _complete(
    module: NetworkDensity,
    data: Data,
    scored: NDArray,
    trainer: Trainer,
    nodes: Sequence[int] | None,
) -> Data:
    """Return the rows with their missing values drawn, by stochastic EM on a copy of the model."""
    pilot, structure = copy.deepcopy(module), module.flow.structure
    pilot.recipe = replace(pilot.recipe, **_PILOT_RECIPE)
    whole, lacking = scored & data.observed, set[int]()
    for node, parents in enumerate(structure.parents):
        family = whole[:, node] & data.observed[:, parents].all(axis=1)
        if family.sum() >= _FEW_COMPLETE + _COMPLETE_PER_PARENT * len(parents):
            whole[:, node] = family
        if family.sum() < len(data) * _MOSTLY_COMPLETE:
            lacking |= {node, *parents} if parents else set()
    n_levels = [axis.n_levels for axis in module.flow.axes.axes]
    first = normal_draws(data, sorted(lacking), n_levels, trainer.seed) if lacking else None

    def start(rows: Data, mask: NDArray = scored) -> NodewiseFlow:
        return _start(pilot.flow, rows, mask[: len(rows)], trainer, False, nodes)

    def train(rows: Data) -> NodewiseFlow:
        start(rows)
        _train(pilot, rows, _only(nodes, scored), None, trainer.preliminary())
        return pilot.flow

    steps = [Step(lambda rows: start(rows, whole))]
    if (scored & ~data.observed).any():
        steps += [*[Step(start, _EM_ROWS)] * _EM_ROUNDS, Step(train)]
    return stochastic_em(data, steps, trainer.seed, first)


def _start(
    flow: NodewiseFlow,
    data: Data,
    scored: NDArray,
    trainer: Trainer,
    asserted: bool,
    nodes: Sequence[int] | None = None,
) -> NodewiseFlow:
    if nodes is not None:
        others = np.setdiff1d(range(flow.structure.n_nodes), nodes).tolist()
        _initialize(flow, data[:_SKETCH_ROWS], scored[:_SKETCH_ROWS], asserted, others)
    _initialize(flow, data[:START_ROWS], scored[:START_ROWS], asserted, nodes)
    flow.set_share(0.0)
    return flow


def _initialize(
    flow: NodewiseFlow, data: Data, scored: NDArray, asserted: bool, nodes: Sequence[int] | None
) -> None:
    # A node with no value among these rows has to start somewhere.
    weight = torch.from_numpy(data.weight[:, None] * (scored | ~scored.any(axis=0)))
    group = left_out_together(torch.from_numpy(data.group))
    x, context = torch.from_numpy(data.values).tensor_split([flow.structure.n_nodes], 1)
    flow.initialize(x, context, weight, group=group, asserted=asserted, nodes=nodes)


def _train(
    module: NetworkDensity, data: Data, scored: NDArray, offset: NDArray | None, trainer: Trainer
) -> Tensor:
    """Train the nodes' networks, and return for each node whether it keeps the result."""
    flow, earlier, n_nodes = module.flow, copy.deepcopy(module), module.flow.structure.n_nodes
    tensors = {"x": data.values[:, :n_nodes], "offset": offset}
    tensors |= {"context": data.values[:, n_nodes:]} if flow.structure.n_context else {}
    tensors |= {} if scored.all() else {"scored": scored}
    complete = np.array([needs_no_network(flow, node) for node in range(n_nodes)])
    if (is_fixed := trainer.tensor(complete | ~scored.any(axis=0)) > 0).all():
        return ~is_fixed
    flow.resume()
    if is_fixed.any():
        module.freeze(is_fixed, trainer.tensor(np.zeros(n_nodes)))
    given = {name: trainer.tensor(each) for name, each in tensors.items() if each is not None}
    validation = trainer.run(module, given, data.weight, data.group)
    module.thaw()

    share, is_kept = torch.ones(n_nodes), torch.tensor(bool(trainer.history)).expand(n_nodes)
    if validation:
        share, is_kept = shrink_networks(module, validation, earlier)
    is_kept = is_kept.to(is_fixed.device) & ~is_fixed
    flow.copy_nodes(earlier.flow, ~is_kept)
    flow.set_share(
        share.to(is_kept.device, torch.float32).where(is_kept, earlier.flow.gather("share"))
    )
    return is_kept
