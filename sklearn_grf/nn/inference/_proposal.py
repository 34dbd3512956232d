"""A proposal that draws each unknown node from its parents, steered towards the evidence.

Node i is drawn from ``p(u_i | parents) psi_i(u_i)``, normalised, where psi_i is the Gaussian
likelihood that the evidence would give u_i, given the earlier nodes, if the block were linear and
Gaussian. For such a block the product is the exact posterior, in closed form. For any other, it
keeps each node's own curve and modes. This is a twisted proposal, as in Guarniero, Johansen and Lee
(2017), "The iterated auxiliary particle filter".
"""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sklearn_grf.nn.inference._blocks import Blocks
from sklearn_grf.nn.inference._factors import Factors
from sklearn_grf.nn.inference._regions import Choice
from sklearn_grf.nn.nodes import Categorical, Conditional, Mixture
from sklearn_grf.nn.noise import Noise

#: One particle in this many ignores the evidence, which bounds the weights where the steering is
#: wrong: a defensive mixture (Hesterberg, 1995).
DEFENSIVE = 8

# About this share of the particles has some category picked at random, so that a rare one which
# alone explains the evidence is found.
_EXPLORING = 0.2


class Steering(NamedTuple):
    """For each slot, a noisy observation of its position: ``centre + gain @ earlier positions``."""

    centre: Tensor  # (n_blocks, width)
    gain: Tensor  # (n_blocks, width, width)
    precision: Tensor  # (n_blocks, width)

    @classmethod
    def none(cls, blocks: Blocks) -> "Steering":
        """Return the steering that leaves each node to its parents."""
        zeros = blocks.problem.x.new_zeros(len(blocks), blocks.width)
        return cls(zeros, zeros[..., None].expand(-1, -1, blocks.width), zeros)

    def take(self, chosen: Tensor) -> "Steering":
        """Return that of some blocks."""
        return Steering(*(each[chosen] for each in self))

    def target(self, rank: int, positions: Tensor) -> Tensor:
        """Return what each block's slot of this rank is steered to."""
        gain = self.gain[:, rank, None, :rank]
        used = gain.any(0)[0].nonzero()[:, 0]  # few, in a sparse graph
        return torch.baddbmm(self.centre[:, rank, None, None], gain[..., used], positions[:, used])[
            :, 0
        ]


@dataclass(frozen=True)
class Particles:
    """Particles on the last axis, of blocks on the first."""

    positions: Tensor
    values: Tensor  # what children read, which a random intervention draws anew for each particle
    log_proposal: Tensor
    log_weight: Tensor  # the joint density over the proposal's
    control: Tensor  # the steered density over the proposal's, whose expectation is 1

    def map(self, function: Callable[..., Tensor], *others: "Particles") -> "Particles":
        """Apply a function to each attribute, along with the same attribute of the `others`."""
        names = (field.name for field in fields(self))
        return Particles(*(function(*(getattr(p, n) for p in (self, *others))) for n in names))


#: Is shown each group of cells with their distributions, and their positions or known values.
Observer = Callable[[Factors, Conditional, Tensor, bool], None]


def propose(
    blocks: Blocks,
    steering: Steering,
    size: int,
    noise: Noise,
    *,
    defensive: bool = True,
    observer: Observer | None = None,
) -> Particles:
    """Draw `size` particles for each block, and weigh them."""
    like, shape = blocks.problem.x, (len(blocks), blocks.width, size)
    sources = [draw(*shape, like=like).flatten(0, 1) for draw in (noise.uniform, noise.normal)]
    is_steered = torch.arange(size, device=like.device) >= defensive * size // DEFENSIVE

    def draw(factors: Factors, prior: Any, steered: Any) -> Tensor:
        own = [factors.fold(each[factors.slot]) for each in sources]
        drawn = steered.draw(*own)
        if not defensive or steered is prior:
            return drawn
        return drawn.where(is_steered.repeat(drawn.shape[1] // size), prior.draw(*own))

    return _sweep(blocks, steering, like.new_zeros(shape), draw, observer)


def weigh(blocks: Blocks, steering: Steering, positions: Tensor) -> Particles:
    """Return the particles at these positions."""

    def given(factors: Factors, *_: Any) -> Tensor:
        return factors.fold(positions.flatten(0, 1)[factors.slot])

    return _sweep(blocks, steering, torch.zeros_like(positions), given, None)


def _sweep(
    blocks: Blocks,
    steering: Steering,
    positions: Tensor,
    choose: Callable[[Factors, Any, Any], Tensor],
    observer: Observer | None,
) -> Particles:
    """Visit the unknown cells, parents first, and fill `positions` with what `choose` returns."""
    problem, size = blocks.problem, positions.shape[2]
    values, totals = blocks.new_values(size), positions.new_zeros(3, len(blocks), size)
    log_prior, log_steered, log_likelihood = totals
    exploring = _EXPLORING / (blocks.n_levels > 0).sum(1).clamp(min=1)

    def add(total: Tensor, factors: Factors, term: Tensor) -> None:
        total.index_add_(0, blocks.block[factors.cell], factors.unfold(term, size))

    for rank, step in enumerate(blocks.steps):
        target = steering.target(rank, positions)
        for factors in step:
            given, block = factors.blurred(values), blocks.block[factors.cell]
            prior: Any = given
            if (region := problem.within.get(factors.node)) is not None:
                prior = steered = region.restrict(
                    given, problem.flow.axes, factors.mechanisms.nodes
                )
                add(log_likelihood, factors, prior.log_mass)
            elif not (factors.mechanisms.is_categorical or steering.precision[block, rank].any()):
                steered = prior  # as for most nodes that are far from the evidence
            else:
                own = target[block], steering.precision[block, rank, None], exploring[block]
                steered = _steer(given, *(factors.fold(each.expand(-1, size)) for each in own))
            position = choose(factors, prior, steered)
            positions.flatten(0, 1)[factors.slot] = position.view(-1, size)
            blocks.write(factors, position, values)
            add(log_prior, factors, density := prior.log_density(position))
            add(
                log_steered, factors, density if steered is prior else steered.log_density(position)
            )
            if observer:
                observer(factors, prior, position, False)
    for factors, value in blocks.known(size):
        given = factors.blurred(values)
        add(log_likelihood, factors, given.log_prob(value))
        if observer:
            observer(factors, given, value, True)

    share = positions.new_tensor(size // DEFENSIVE / size)
    log_proposal = torch.logaddexp(log_prior + share.log(), log_steered + (-share).log1p())
    log_weight = (log_prior - log_proposal + log_likelihood).nan_to_num(-1e30, -1e30, -1e30)
    control = (log_steered - log_proposal).exp()
    return Particles(positions, values[:-1].view_as(positions), log_proposal, log_weight, control)


def _steer(given: Conditional, target: Tensor, precision: Tensor, exploring: Tensor) -> Any:
    """Return the posterior of a position, had it been observed at `target` with Gaussian noise."""
    if isinstance(given, Categorical):
        codes = torch.arange(given.probabilities.shape[1], device=target.device)[:, None]
        is_known = codes < given.n_levels[:, None]
        misfit = 0.5 * precision[:, None] * (codes - target[:, None]).square()
        steered = (given.probabilities.log() - misfit).where(is_known, -torch.inf).softmax(1)
        uniform = is_known.to(target.dtype) / given.n_levels[:, None]
        return Choice(steered.lerp(uniform, exploring[:, None].to(target.dtype)))
    assert isinstance(given, Mixture)
    # Each Gaussian gets Kalman's update, in units of the residual. The heavy tail stays as it is.
    scale = (-given.log_precision).exp()
    seen = (precision * scale.square())[:, None]
    gap = ((target - given.location) / scale).clamp(-1e8, 1e8)[:, None] - given.shift
    ratio = seen * (-2 * given.log_precisions).exp()
    kept, narrowed = 1 / (1 + ratio), 0.5 * (1 + ratio).log()
    return replace(
        given,
        logits=given.logits - narrowed - 0.5 * seen * kept * gap.square(),
        shift=given.shift + ratio * kept * gap,
        log_precisions=given.log_precisions + narrowed,
    )
