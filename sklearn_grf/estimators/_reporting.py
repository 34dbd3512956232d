"""What a VAE says of its hidden nodes: their signs and scales, loadings, and a summary."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from sklearn_grf.estimators._latent import PosteriorMixin
from sklearn_grf.fitting import BENT, Folds, describe_network, fit_uncertainty, posterior_draws
from sklearn_grf.graph import Structure
from sklearn_grf.nn.latent import Autoencoder
from sklearn_grf.nn.uncertainty import Uncertainty
from sklearn_grf.table import Data, Table, find_label

# The thesis's threshold of activity.
_INACTIVE = 0.01
# The rows whose posteriors describe a linear model and any other, within this many nodes in all.
_LINEAR_ROWS, _OTHER_ROWS, _MAX_VALUES = 2000, 10_000, 2**19


class ReportingMixin(PosteriorMixin):
    """Adds `summary`, and sets `loadings_` and `activity_`."""

    anchors: Any
    _explained: NDArray
    _folds: Folds | None
    _is_linear: bool

    def summary(self) -> pd.DataFrame:
        """Return a table of the nodes. `loadings_` is that of the edges.

        Returns
        -------
        pandas.DataFrame
            With a row for each node, and these columns. What does not apply is NaN.

            explained
                The share of the node's variance that its parents explain.
            reliability
                The share of a latent's variance that the columns explain, as in `activity_`.
            gain
                What a continuous latent adds to the log-likelihood of held-out rows, in nats
                per row, over five folds. The linear network is fitted with it and without it,
                when its children read its parents. A latent that gains nothing is not needed.
                It is NaN where a line cannot tell: for a latent whose effects bend and whose line
                gains nothing, beside hidden classes, and above 200 nodes.
        """
        check_is_fitted(self)
        if not hasattr(self, "loadings_"):
            raise ValueError("This model was saved before summaries existed. Fit it again.")
        names, edges = self.latent_names_, self.loadings_
        gain = np.full(len(names), np.nan) if self._folds is None else self._folds.gains()
        is_bent = pd.Index(names).isin(edges.parent[edges.nonlinearity > BENT])
        gain[is_bent & (gain < BENT / 2) & (not self._is_linear)] = np.nan
        hidden = pd.DataFrame({"reliability": self.activity_, "gain": gain}, names)
        return pd.DataFrame({"explained": self._explained}, list(self.dag_)).join(hidden)

    def _anchor_nodes(self) -> dict[int, int]:
        """Return the position of the child that each latent rises with, by that of the latent."""
        if not isinstance(self.anchors, Mapping | None):
            raise ValueError(f"anchors must be a dict from latent to child, not {self.anchors!r}.")
        nodes, names = list(self.dag_), self.latent_names_
        chosen = {name: min(self.dag_.succ[name], key=nodes.index) for name in names}
        for name, child in (self.anchors or {}).items():
            name = find_label(name, names, "anchors", "latent")
            chosen[name] = find_label(child, nodes, f"anchors[{name!r}]")
            if chosen[name] not in self.dag_.succ[name]:
                raise ValueError(
                    f"anchors[{name!r}] must be one of that latent's children, "
                    f"{list(self.dag_.succ[name])[:10]}, not {child!r}."
                )
        return {nodes.index(name): nodes.index(child) for name, child in chosen.items()}

    def _anchor_columns(self) -> list[int]:
        """Follow each latent's anchors down to a column."""
        anchors = self._anchor_nodes()

        def column(node: int) -> int:
            return column(anchors[node]) if node in anchors else node

        return list(map(column, anchors))

    def _report(self, module: Autoencoder, data: Data) -> None:
        """Fix the latents' signs and scales, and describe the network, from canonical raw rows."""
        n_rows = _LINEAR_ROWS if self._is_linear else _OTHER_ROWS
        rows, table = data[: min(n_rows, _MAX_VALUES // len(self.dag_))], self._table
        standardized = self._standardized(data)
        draws = posterior_draws(module, standardized[: len(rows)]).astype(np.float64)
        if self._has_graph and self._is_network():
            self._uncertainty = _fit_uncertainty(module.network, rows, draws[:, 0])
        x, z = np.split(draws, [self.n_features_in_], axis=2)
        if rows.observed.all():
            x[:] = rows.values[:, None]
        else:
            drawn = table.decode(x.reshape(-1, x.shape[2]), np.random.default_rng(0))
            x[:] = np.where(rows.observed[:, None], rows.values[:, None], drawn.reshape(x.shape))

        share, unit = rows.weight / rows.weight.sum(), Table.of_latents(self._supports())
        columns, activity = list(unit.columns), []
        for j, (column, anchor) in enumerate(zip(columns, self._anchor_columns(), strict=True)):
            if column is None:
                activity.append(_activity(z[..., [j]] == np.unique(z[..., j]), share))
                continue
            centre, guide = share @ z[..., j].mean(axis=1), x[..., anchor] - x[..., anchor].mean()
            scale = np.sqrt(share @ np.square(z[..., j] - centre).mean(axis=1)) or 1.0
            scale = float(np.copysign(scale, share @ ((z[..., j] - centre) * guide).mean(axis=1)))
            warp = replace(column.warp, centre=float(-centre / scale), scale=1 / scale)
            columns[j], z[..., j] = column.with_warp(warp), (z[..., j] - centre) / scale
            activity.append(_activity(z[..., [j]], share))
        self._latents, self.activity_ = replace(unit, columns=columns), np.array(activity)
        is_active = zip(self.latent_names_, self.activity_ > _INACTIVE, strict=True)
        self.inactive_latents_ = [name for name, active in is_active if not active]

        layout = table.joined(self._latents).layout
        structure = Structure.from_dag(self.dag_, layout.labels)
        self.loadings_, self._explained, self._folds = describe_network(
            structure,
            layout.categories,
            layout.labels,
            data,
            standardized,
            draws,
            self._anchor_nodes(),
            self._is_linear and all(warp.is_linear for warp in table.warps.values()),
        )


def _fit_uncertainty(flow: Any, rows: Data, drawn: NDArray) -> Mapping[int, Uncertainty]:
    """Return it for the nodes that setting a column can reach, given a draw of all in each row."""
    n_columns = rows.values.shape[1]
    hidden = (0, 0), (0, drawn.shape[1] - n_columns)
    children = {child for own in flow.structure.children[:n_columns] for child in own}
    reached = np.isin(range(drawn.shape[1]), [*children, *flow.structure.descendants(children)])
    scored = np.pad(rows.observed & rows.natural, hidden, constant_values=True) & reached
    values, intervened = drawn.astype(np.float32), np.pad(rows.intervened, hidden)
    return fit_uncertainty(flow, replace(rows, values=values, intervened=intervened), scored)


def _activity(draws: NDArray, share: NDArray) -> float:
    """Return Var(E[z | x]) / Var(z), summed over the last axis, from draws for each row."""
    draws = draws - share @ draws.mean(axis=1)
    total = share @ np.square(draws).mean(axis=1).sum(axis=1)
    within = share @ draws.var(axis=1, ddof=1).sum(axis=1)
    return float(np.clip(1 - within / total, 0, 1)) if total else 0.0
