"""The fixed synthetic networks of Mouton's thesis on graphical residual flows (2023)."""

import math
from collections.abc import Callable
from inspect import cleandoc
from typing import TypeVar

import torch
from sklearn.utils import Bunch

from sklearn_grf.datasets._distributions import Bernoulli, Laplace, Normal, NormalMixture
from sklearn_grf.datasets._network import FormulaNetwork, Mechanisms, Seed, draw_dataset

Maker = TypeVar("Maker", bound=Callable[..., Bunch])

_SECTIONS = """\
Parameters
----------
n_samples : int, default=1000
    The number of rows.
random_state : int, RandomState instance or None, default=None
    Pass an int for the same rows at each call.

Returns
-------
data : :class:`~sklearn.utils.Bunch`
    With these attributes.

    frame : DataFrame of shape (n_samples, n_nodes)
        Every node, the latent ones too.
    dag : networkx.DiGraph
        The true graph.
    latent, observed : list of str
        The nodes to hide and to keep, for inference.
    log_joint : callable
        The true log-density. It takes a dict from node to tensor, all of one shape, and
        returns a tensor of that shape. It can be differentiated and pickled.
"""


def _documented(maker: Maker) -> Maker:
    maker.__doc__ = cleandoc(maker.__doc__ or "").replace("{sections}\n", _SECTIONS)
    return maker


def _arithmetic_circuit() -> Mechanisms:
    return {
        "z0": lambda: Laplace(5, 1),
        "z1": lambda: Laplace(-2, 1),
        "z2": lambda z0, z1: Normal(torch.tanh(z0 + z1 - 2.8), 0.1),
        "z3": lambda z0, z1: Normal(z0 * z1, 0.1),
        "z4": lambda: Normal(7, 2),
        "z5": lambda z3, z4: Normal(torch.tanh(z3 + z4), 0.1),
        "x0": lambda z3: Normal(z3, 0.1),
        "x1": lambda z5: Normal(z5, 0.1),
    }


def _arithmetic_circuit2() -> Mechanisms:
    return {
        "z0": lambda: Laplace(5, 1),
        "z1": lambda: Laplace(-2, 1),
        "z2": lambda z0, z1: Normal(z0 * z1 / 7.9 - 7, 0.1),
        "z3": lambda: Normal(7, 2),
        "z4": lambda z2, z3: Normal(torch.tanh(z2 + z3), 0.1),
        "x0": lambda z0, z1: Normal(torch.tanh(z0 + z1 - 2.8), 0.1),
        "x1": lambda z1: Normal(torch.tanh(z1), 1.1),
        "x2": lambda z2, z3: Normal(torch.tanh(z2 + z3), 0.1),
        "x3": lambda z2: Normal(z2 + 8, 0.1),
        "x4": lambda z3: Normal(torch.sigmoid(z3 - 7), 1.1),
        "x5": lambda z2, z4: Normal(z2 * z4 / 6.1, 0.1),
        "x6": lambda z4: Normal(z4, 1.1),
        "x7": lambda z4: Normal(z4, 0.1),
        "x8": lambda z4: Normal(torch.tanh(z4), 2.1),
        "x9": lambda z4: Normal(torch.sin(z4), 1.1),
    }


def _tree() -> Mechanisms:
    # A mixture in the plane is its first coordinate's mixture, times the second's with each
    # component weighted by how well it explains the first.
    pair = NormalMixture((1, -1), math.sqrt(0.2))
    ring_x = NormalMixture((0, 1, 1.5, 1, 0, -1, -1.5, -1), math.sqrt(0.1))
    ring_y = ring_x._replace(locs=(1.5, 1, 0, -1, -1.5, -1, 0, 1))
    return {
        "z0": lambda: pair,
        "z1": lambda z0: pair._replace(logits=pair.component_log_probs(z0)),
        "z2": lambda: ring_x,
        "z3": lambda z2: ring_y._replace(logits=ring_x.component_log_probs(z2)),
        "z4": lambda z0, z1: Normal(torch.maximum(z0, z1), 1),
        "z5": lambda z2, z3: Normal(torch.minimum(z2, z3), 1),
        "x0": lambda z4, z5: Normal((torch.sin(z4 + z5) + torch.cos(z4 + z5)) / 2, 1),
    }


def _one_hot() -> Mechanisms:
    def next_cell(*earlier: torch.Tensor) -> Bernoulli:
        is_open = (torch.stack(earlier) == 0).all(0)
        return Bernoulli(is_open.to(earlier[0]) / (5 - len(earlier)))

    return {
        "x0": lambda: Bernoulli(1 / 5),
        "x1": lambda x0: next_cell(x0),
        "x2": lambda x0, x1: next_cell(x0, x1),
        "x3": lambda x0, x1, x2: next_cell(x0, x1, x2),
        "x4": lambda x0, x1, x2, x3: next_cell(x0, x1, x2, x3),
    }


@_documented
def make_arithmetic_circuit(n_samples: int = 1000, *, random_state: Seed = None) -> Bunch:
    """Draw from the arithmetic circuit: heavy-tailed roots, a product and saturations.

    Six latent nodes, z0 to z5, and two observed ones, x0 and x1, joined by 8 edges. The network is
    due to Weilbach et al. (2020), and is given here as in Mouton (2023), appendix A.1.1.

    {sections}

    Examples
    --------
    >>> data = make_arithmetic_circuit(100, random_state=0)
    >>> data.frame.shape, data.observed
    ((100, 8), ['x0', 'x1'])
    """
    return _draw(_arithmetic_circuit, n_samples, random_state)


@_documented
def make_arithmetic_circuit2(n_samples: int = 1000, *, random_state: Seed = None) -> Bunch:
    """Draw from the second arithmetic circuit, which has more observed nodes than latent ones.

    Five latent nodes, z0 to z4, and ten observed ones, x0 to x9, joined by 17 edges, as in the
    formulas of Mouton (2023), appendix A.2.1.

    {sections}

    Examples
    --------
    >>> make_arithmetic_circuit2(100, random_state=0).latent
    ['z0', 'z1', 'z2', 'z3', 'z4']
    """
    return _draw(_arithmetic_circuit2, n_samples, random_state)


@_documented
def make_tree(n_samples: int = 1000, *, random_state: Seed = None) -> Bunch:
    """Draw from the Tree network, whose posteriors have several modes.

    Two Gaussian mixtures in the plane, (z0, z1) and (z2, z3), feed one observed node, x0, through
    z4 and z5. This is Mouton's (2023, appendix A.1.1) variant of a network by Wehenkel and
    Louppe (2021).

    {sections}

    Examples
    --------
    >>> list(make_tree(100, random_state=0).dag.predecessors("x0"))
    ['z4', 'z5']
    """
    return _draw(_tree, n_samples, random_state)


@_documented
def make_one_hot(n_samples: int = 1000, *, random_state: Seed = None) -> Bunch:
    """Draw rows of five cells, of which one, chosen evenly, is 1 and the others are 0.

    All nodes are observed and the graph is fully connected. `log_joint` is a log-probability:
    -log 5 for such a row, and minus infinity for any other.

    {sections}

    Examples
    --------
    >>> make_one_hot(3, random_state=0).frame.sum(axis=1).tolist()
    [1.0, 1.0, 1.0]
    """
    return _draw(_one_hot, n_samples, random_state)


def _draw(define: Callable[[], Mechanisms], n_samples: int, random_state: Seed) -> Bunch:
    network = FormulaNetwork(define)
    latent = [node for node in network.dag if node.startswith("z")]
    return draw_dataset(network, latent, n_samples, random_state)
