"""The size of a causal effect, with its interval."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import networkx as nx
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from sklearn_grf import causal
from sklearn_grf.causal import TREATMENT, Report
from sklearn_grf.estimators._base import draw_seed
from sklearn_grf.estimators._learnt_graph import resolve_dag
from sklearn_grf.estimators._parameters import check_between
from sklearn_grf.graph import check_choice, list_names
from sklearn_grf.table import Data, as_frame, as_table, column_labels, find_label

_ASSUMPTIONS = (None, "monotonicity", "constant effect")


@dataclass(repr=False, eq=False)
class CausalEffect(BaseEstimator):
    """Estimate the effect of a treatment on an outcome, with an interval, from a graph and a table.

    The graph decides what to adjust for, or whether a mediator or an instrument must be used. The
    estimate is doubly robust. Where graph or data cannot decide the effect, `fit` refuses.

    Parameters
    ----------
    dag : graph-like or DAGSearch
        The causal graph. A node without a column is hidden, and a column without a node is ignored.
    treatment : str or int
        A column with two values, with up to 20 categories, or with a numeric dose.
    outcome : str or int
        A column of numbers or counts, or an event: zeros and ones, or two categories, of which
        the later is counted.
    contrast : pair, default=None
        The treatment's values ``(baseline, treated)``. None compares each category with the first,
        and for a dose gives the change per unit: the average slope at the rows' own doses, or, if a
        fifth of the rows share one dose, the slope from a low dose to a high one.
    population : {"all", "treated", "overlap"}, default="all"
        Whom to average over. "overlap" weights each row by how easily it could be in any arm.
    mediators : list, default=None
        Split the effect into the natural indirect effect, through these nodes, and the direct rest.
    assume : {"monotonicity", "constant effect"}, default=None
        Needed only where the graph has nothing but an instrument. Under "monotonicity" the
        instrument moves nobody's treatment the opposite way, and the effect is that on those whom
        it moves. Under "constant effect" the effect is linear, and the same for everyone.
    latent : list, default=None
        Hidden nodes whose names are so like a column's that they would be taken for misspellings.
    random_state : int or RandomState, default=None
        Seeds the networks and the imputations, where there are any.

    Attributes
    ----------
    method_ : {"back door", "front door", "instrument"}
    adjustment_set_ : list
        The columns that were adjusted for.
    dag_ : networkx.DiGraph
    n_features_in_ : int
    feature_names_in_ : ndarray of str

    Examples
    --------
    >>> import numpy as np, pandas as pd
    >>> age, luck, noise = np.random.default_rng(0).normal(size=(3, 1000))
    >>> X = pd.DataFrame({"age": age, "drug": age + 2 * luck > 0})
    >>> X["pain"] = 3 * X.age - 2 * X.drug + noise
    >>> effect = CausalEffect({"drug": ["age"], "pain": ["age", "drug"]}, "drug", "pain").fit(X)
    >>> low, high = effect.interval()
    >>> low < -2 < high, effect.adjustment_set_
    (True, ['age'])
    """

    dag: Any = None
    treatment: Any = None
    outcome: Any = None
    _: KW_ONLY
    contrast: Any = None
    population: str = "all"
    mediators: Any = None
    assume: str | None = None
    latent: Any = None
    random_state: Any = None

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        intervened: Any = None,
    ) -> Self:
        """Identify and estimate the effect. If that fails, an earlier fit stays as it was.

        Parameters
        ----------
        X : array-like or frame of shape (n_samples, n_features)
            The rows. Values may be missing.
        y : array-like of shape (n_samples,), default=None
            The outcome, if X has no column of its name. Otherwise it is ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            How much of the population each row stands for.
        groups : array-like of shape (n_samples,), default=None
            Labels of clusters, such as schools or patients, whose rows may depend on each other.
        intervened : frame or dict, default=None
            Marks the cells that an experiment set, as a boolean table like X or a dict from column
            to a mask of rows.

        Returns
        -------
        self
        """
        check_choice("population", self.population, causal.POPULATIONS)
        check_choice("assume", self.assume, _ASSUMPTIONS)
        X, seed = as_table(X, self), draw_seed(self.random_state)
        frame, labels = as_frame(X), column_labels(X) or list(range(X.shape[1]))
        if y is not None and isinstance(self.outcome, str) and self.outcome not in labels:
            frame = frame.assign(**{self.outcome: y.array if isinstance(y, pd.Series) else y})
            labels = [*labels, self.outcome]
        if len(labels) < 2:
            raise ValueError("X has 1 feature(s), but an effect needs a treatment and an outcome.")
        treatment = find_label(self.treatment, labels, "treatment", "column")
        outcome = find_label(self.outcome, labels, "outcome", "column")
        if treatment == outcome:
            raise ValueError(f"treatment and outcome are both {outcome!r}. Name two columns.")
        mediators = [
            find_label(m, labels, "mediators", "column") for m in causal.as_list(self.mediators)
        ]

        given = {"sample_weight": sample_weight, "groups": groups, "intervened": intervened}
        data = Data.of(np.broadcast_to(0.0, frame.shape), labels, **given)
        dag = resolve_dag(self.dag, frame, random_state=self.random_state, **given)
        dag = causal.bind_hidden(dag, labels, self.latent)
        strategy, data = causal.choose_strategy(
            dag, labels, treatment, outcome, list(dict.fromkeys(mediators)), data
        )
        if strategy.instruments and self.assume is None:
            raise ValueError(
                f"Hidden causes confound {treatment!r} and {outcome!r}, and the graph offers only "
                f"the instrument {list_names(strategy.instruments)}, which needs one more "
                'assumption. Pass assume="monotonicity" if it moves nobody\'s treatment the '
                'opposite way, for the effect on those whom it moves; or assume="constant effect" '
                "if the effect is the same for everyone."
            )
        layout, rows = causal.read_rows(frame, strategy, treatment, outcome, data, seed)
        contrasts = causal.read_contrasts(
            layout, rows.values[:, TREATMENT], strategy, self.contrast, self.population
        )
        analysis, effects = causal.fit_analysis(
            layout, rows, strategy, contrasts, self.population, seed
        )

        validate_data(self, X, skip_check_array=True)
        self._report = Report(
            layout, strategy, analysis, effects, self.assume if strategy.instruments else None
        )
        self.dag_, self._labels = dag, labels[: X.shape[1]]
        self.method_, self.adjustment_set_ = strategy.method, list(strategy.covariates)
        return self

    @property
    def estimate_(self) -> float | pd.Series:
        """The total effect, a difference of means; a series if there are several contrasts."""
        return self._by_contrast([each["total"].value for each in self._report.effects])

    @property
    def std_error_(self) -> float | pd.Series:
        """The standard error of `estimate_`."""
        return self._by_contrast([each["total"].variance ** 0.5 for each in self._report.effects])

    def interval(self, level: float = 0.95) -> tuple:
        """Return the ends of a confidence interval for `estimate_`.

        Parameters
        ----------
        level : float, default=0.95

        Returns
        -------
        low, high : float or pandas.Series
        """
        ends = (each["total"].interval(level) for each in self._checked(level).effects)
        return tuple(map(self._by_contrast, zip(*ends, strict=True)))

    def summary(self, by: Any = None, level: float = 0.95) -> pd.DataFrame:
        """Tabulate the effects, overall or in subgroups.

        Parameters
        ----------
        by : str or list, default=None
            Nodes that the treatment does not affect. A number with many values is cut at its
            quartiles. A subgroup that lacks an arm has NaN for its effect.
        level : float, default=0.95
            Of the intervals.

        Returns
        -------
        pandas.DataFrame
            A row for each subgroup and contrast; with `mediators`, for the total, direct and
            indirect effect. Besides `estimate`, `std_error`, `low`, `high` and `p_value` it has:

            - `risk_ratio` and its interval, if the outcome is an event;
            - `robustness`: a hidden confounder must explain at least this share of the leftover
              variance of both treatment and outcome to explain the effect away;
            - `n_rows`, and `extrapolated`, the share that is unlike any row of another arm;
            - `estimand`, `method` and `adjusted_for`, in words.
        """
        report = self._checked(level)
        return report.summary([self._subgroup_column(name) for name in causal.as_list(by)], level)

    def curve(self, doses: Any = None, level: float = 0.95) -> pd.DataFrame:
        """Return the population's mean outcome, had it all been given each dose.

        Parameters
        ----------
        doses : array-like, default=None
            Values of the treatment, near those that the data have. None is every category, or a
            grid over the central 90% of the doses.
        level : float, default=0.95
            Of the intervals, each of which holds for its own dose.

        Returns
        -------
        pandas.DataFrame
            `estimate`, `std_error`, `low` and `high`, indexed by dose.
        """
        return self._checked(level).curve(doses, level)

    def overlap(self) -> pd.DataFrame:
        """Return what the covariates say about each fitted row's treatment, or its instrument.

        Returns
        -------
        pandas.DataFrame
            Each arm's propensity, or the expected dose; the value `given`; and the row's `weight`.
            The rows are in random order.
        """
        return self._checked().overlap()

    def predict(self, X: Any) -> NDArray:
        """Return the expected total effect on rows like these.

        Parameters
        ----------
        X : array-like or frame of shape (n_samples, n_features)
            A frame needs only the columns of `adjustment_set_`, and the dose if the effect is a
            slope. Missing values are averaged over.

        Returns
        -------
        ndarray of shape (n_samples,), or (n_samples, n_contrasts) for several contrasts
            Over the fitted population, their mean is `estimate_`.
        """
        report, X = self._checked(), as_table(X, self)
        frame = as_frame(X)
        if column_labels(X) is None:
            validate_data(self, X, reset=False, skip_check_array=True)
            frame = frame.set_axis(self._labels, axis=1)
        effects = report.predict(frame)
        return effects[:, 0] if effects.shape[1] == 1 else effects

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_report")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _checked(self, level: float = 0.95) -> Report:
        check_is_fitted(self)
        check_between("level", level, 0, 1)
        return self._report

    def _by_contrast(self, numbers: Any) -> float | pd.Series:
        series = pd.Series(np.ravel(numbers), pd.Index(self._report.contrasts, name="contrast"))
        return series if len(series) > 1 else float(series.iloc[0])

    def _subgroup_column(self, name: Any) -> int:
        layout, strategy = self._report.layout, self._report.strategy
        name, treatment = (
            find_label(name, [*self._labels, *self.dag_], "by", "column"),
            layout.labels[TREATMENT],
        )
        if name in layout.labels and name in (*strategy.covariates, *strategy.modifiers):
            return layout.labels.index(name)
        if name not in self.dag_:
            why = "the graph does not say that it comes before the treatment. Add it to the graph"
        elif nx.has_path(self.dag_, treatment, name):
            why = "the treatment decides who is in them. Use columns that come before it"
        else:
            why = "it is hidden, an instrument, a date or an identifier, or it opens a biasing path"
        raise ValueError(f"Subgroups of {name!r} cannot be compared: {why}.")
