"""Read from a graph how an effect can be estimated, or why it cannot."""

from collections.abc import Collection, Hashable
from dataclasses import dataclass, replace

import networkx as nx

from sklearn_grf.causal._paths import find_confounding, open_paths, spell
from sklearn_grf.graph import ancestors_of, check_determined, list_names

BACK_DOOR, FRONT_DOOR, INSTRUMENT = "back door", "front door", "instrument"


@dataclass(frozen=True)
class Strategy:
    """How a graph identifies an effect.

    Parameters
    ----------
    method : {"back door", "front door", "instrument"}
    covariates : tuple
        The nodes to adjust for.
    mediators : tuple
        The front door, or the nodes through which an effect counts as indirect.
    instruments : tuple
    modifiers : tuple
        Further nodes that may be adjusted for without bias, and so may define subgroups.
    """

    method: str
    covariates: tuple
    mediators: tuple = ()
    instruments: tuple = ()
    modifiers: tuple = ()


class NotIdentifiedError(ValueError):
    """Hidden causes leave the effect open."""


def identify(
    dag: nx.DiGraph, hidden: Collection, treatment: Hashable, outcome: Hashable, mediators: list
) -> Strategy:
    """Return the first strategy that the graph allows: back door, front door or instrument."""
    _check_direction(dag, treatment, outcome)
    check_determined(dag, [treatment], [outcome, *mediators])
    question = _Question(dag, set(dag).intersection(hidden), treatment, outcome)
    if mediators:
        check_determined(dag, [treatment, *mediators], [outcome])
        strategy = question.mediation(mediators)
    else:
        found = question.back_door() or question.front_door() or question.instrument()
        if found is None:
            raise question.refusal()
        strategy = found
    return replace(strategy, modifiers=question.modifiers(strategy))


def spoiled_by_setting(
    dag: nx.DiGraph, strategy: Strategy, treatment: Hashable, outcome: Hashable
) -> set:
    """Return the nodes whose setting changes a regression that the strategy needs.

    An experiment acts as one more parent of its node. It does no harm where that parent is
    d-separated from each regression's target, given the regressors.
    """
    given = [*strategy.covariates, *(strategy.instruments or [treatment])]
    regressions = [(outcome, [*given, *strategy.mediators])]
    regressions += [(mediator, given) for mediator in strategy.mediators]
    if strategy.instruments:
        regressions.append((treatment, given))
    regimes = nx.DiGraph([*dag.edges, *(((node,), node) for node in dag)])
    return {
        node[0]
        for target, regressors in regressions
        for node in open_paths(regimes, target, regressors)
        if isinstance(node, tuple)
    }


def _check_direction(dag: nx.DiGraph, treatment: Hashable, outcome: Hashable) -> None:
    if nx.has_path(dag, treatment, outcome):
        return
    check_determined(dag, [treatment], [outcome])
    if nx.has_path(dag, outcome, treatment):
        path = " -> ".join(map(str, nx.shortest_path(dag, outcome, treatment)))
        raise ValueError(
            f"The outcome {outcome!r} is an ancestor of the treatment {treatment!r} ({path}), so "
            "the treatment cannot affect it. Swap the two, or correct the graph."
        )
    raise ValueError(
        f"The graph has no directed path from {treatment!r} to {outcome!r}, so it asserts that the "
        f"effect is zero. To estimate it, add the edge {(treatment, outcome)!r}."
    )


class _Question:
    """The effect of one node on another, and the criteria that may identify it."""

    def __init__(self, dag: nx.DiGraph, hidden: set, treatment: Hashable, outcome: Hashable):
        self.dag, self.hidden, self.treatment, self.outcome = dag, hidden, treatment, outcome
        later, causes = nx.descendants(dag, treatment), nx.ancestors(dag, outcome)
        observed = [node for node in dag if node not in hidden and node != treatment]
        self.earlier = [node for node in observed if node not in later]
        self.between = [node for node in observed if node in later and node in causes]
        # If any set blocks the back doors, this one does (van der Zander et al., 2019).
        self.causes = [node for node in self.earlier if node in causes]

    def back_door(self) -> Strategy | None:
        """Adjust for the most precise set that blocks every back-door path."""
        if self._back_path([self.treatment], self.outcome, self.causes):
            return None
        return Strategy(BACK_DOOR, self._predictors(self.causes, [self.treatment], [self.outcome]))

    def front_door(self) -> Strategy | None:
        """Find mediators that carry the whole effect, with no hidden cause on either side.

        Candidates are dropped until all that remain qualify (Jeong, Tian and Bareinboim, 2022).
        """
        treatment, outcome = self.treatment, self.outcome
        for covariates in self._candidate_sets():
            confounded = open_paths(self.dag, treatment, covariates, cut=[treatment])
            door = [node for node in self.between if node not in confounded]
            while door:
                confounded = open_paths(self.dag, outcome, [treatment, *covariates], cut=door)
                if confounded.keys().isdisjoint(door):
                    break
                door = [node for node in door if node not in confounded]
            if not nx.has_path(nx.restricted_view(self.dag, door, []), treatment, outcome):
                door = list(self._predictors(door, [treatment, *covariates], [outcome]))
                needed = self._predictors(covariates, [treatment], [outcome, *door])
                return Strategy(FRONT_DOOR, needed, tuple(door))
        return None

    def instrument(self) -> Strategy | None:
        """Find nodes that move the treatment, and reach the outcome through it alone.

        The covariates are the outcome's other causes, less any that open a path (van der Zander,
        Textor and Liskiewicz, 2015).
        """
        severed = nx.restricted_view(self.dag, [], list(self.dag.out_edges(self.treatment)))
        causes = nx.ancestors(severed, self.outcome)
        for allowed in self._candidate_sets():
            covariates = [node for node in allowed if node in causes]
            linked = open_paths(severed, self.outcome, covariates)
            moving = open_paths(severed, self.treatment, covariates)
            valid = [n for n in self.earlier if n in moving and n not in linked and n not in causes]
            if instruments := self._predictors(valid, covariates, [self.treatment]):
                targets = [self.treatment, self.outcome]
                needed = self._predictors(covariates, instruments, targets)
                return Strategy(INSTRUMENT, needed, instruments=instruments)
        return None

    def mediation(self, mediators: list) -> Strategy:
        """Check that one set of covariates identifies the natural effects (Pearl, 2001)."""
        treatment, outcome = self.treatment, self.outcome
        if stray := [node for node in mediators if node not in self.between]:
            raise ValueError(
                f"mediators names {list_names(stray)}, but a mediator must lie on a directed path "
                f"from {treatment!r} to {outcome!r}. Correct the graph or the list."
            )
        paths = [self._back_path([treatment], node, self.causes) for node in (outcome, *mediators)]
        paths.append(self._back_path(mediators, outcome, [treatment, *self.causes]))
        for path in filter(None, paths):
            if witnesses := [node for node in path[2:-1:2] if node in self.between]:
                raise ValueError(
                    f"The direct and indirect effects are not identified: {witnesses[0]!r} "
                    "responds to the treatment and confounds a mediator with the outcome "
                    f"({spell(path)}). Add it to mediators, so that its paths count as indirect."
                )
            raise NotIdentifiedError(
                f"The direct and indirect effects are not identified: the path {spell(path)} stays "
                f"open. {self._remedy(path)}."
            )
        covariates = self._predictors(self.causes, [treatment], [outcome, *mediators])
        return Strategy(BACK_DOOR, covariates, tuple(mediators))

    def modifiers(self, strategy: Strategy) -> tuple:
        """Return the earlier nodes that say nothing more about any target, and so open no path."""
        given = [*strategy.covariates, *(strategy.instruments or [self.treatment])]
        targets = [self.outcome, *strategy.mediators]
        targets += [self.treatment] if strategy.instruments else []
        informative = self._predictors(self.earlier, given, targets, jointly=False)
        return tuple(node for node in self.earlier if node not in {*given, *informative})

    def refusal(self) -> NotIdentifiedError:
        """Say which path is open, and what would close it."""
        path = self._back_path([self.treatment], self.outcome, self.causes)
        effect = f"The effect of {self.treatment!r} on {self.outcome!r}"
        if find_confounding(self.dag, self.hidden, [self.treatment], self.outcome) is None:
            return NotIdentifiedError(
                f"{effect} is identified, but not by the back door, the front door or an "
                f"instrument, which are all that CausalEffect estimates. The path {spell(path)} "
                f"stays open. {self._remedy(path)}."
            )
        return NotIdentifiedError(
            f"{effect} is not identified: the path {spell(path)} stays open, whatever is adjusted "
            f"for. {self._remedy(path)}; or a mediator that carries the whole effect; or an "
            "instrument, which moves the treatment and nothing else."
        )

    def _remedy(self, path: tuple) -> str:
        hidden = [node for node in path[::2] if node in self.hidden]
        return f"Measure {' or '.join(map(repr, hidden))}, for which X has no column"

    def _candidate_sets(self) -> list[list]:
        """Return covariates to try: all causes, those that no hidden node has confounded, none."""
        exposed = ancestors_of(self.dag.reverse(copy=False), self.hidden)
        return [self.causes, [node for node in self.causes if node not in exposed], []]

    def _back_path(self, sources: list, target: Hashable, given: Collection) -> tuple:
        """Return an open path that enters one of the sources from behind, or an empty tuple."""
        paths = (open_paths(self.dag, each, given, cut=sources).get(target) for each in sources)
        return next(filter(None, paths), ())

    def _predictors(
        self, nodes: Collection, given: Collection, targets: list, jointly: bool = True
    ) -> tuple:
        """Keep the nodes that say something about a target, given these others and each other.

        Dropping the rest from a valid adjustment set leaves it valid, and lowers the variance
        (Henckel, Perkovic and Maathuis, 2022). With no hidden node this gives the optimal set.
        """
        known = [*given, *nodes] if jointly else given
        reached = {node for target in targets for node in open_paths(self.dag, target, known)}
        return tuple(node for node in nodes if node in reached)
