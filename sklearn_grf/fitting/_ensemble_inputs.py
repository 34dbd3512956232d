"""Choose an ensemble's encoding from the features, and serve encoded rows."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import embedding

from sklearn_grf.nn.ensemble import Encoding

# Rows come in random order, and this many fix quantiles and moments well enough.
_SAMPLE_ROWS = 20_000
# In interquartile ranges. Normal data are left almost straight.
_CLIP = 6.0
# The distance between an indicator's two values, which gives a balanced one a normal's spread.
_INDICATOR_STEP = 1.5
# A column of distinct values gets few bins, because more only fit noise where the mean is smooth.
# A value that recurs, such as a tax threshold, may have an effect of its own, so the number of bins
# grows with the root of the rows for each value.
_MIN_BINS, _MAX_BINS = 6, 32
# Columns share this many bins, which bounds the cost of a wide table.
_TOTAL_BINS = 512
# Up to this many encoded values are kept (256 MB). Larger tables are encoded batch by batch.
_MAX_KEPT = 2**26


class Inputs:
    """The encoded features, centred. Constant columns are left out, and indicators get no ramps.

    Attributes
    ----------
    encoding : Encoding
    mean, std : Tensor of shape (n_inputs,)
        Of the encoding's outputs.
    """

    def __init__(self, features: Tensor):
        self.features, sample = features, features[:_SAMPLE_ROWS]
        self.encoding = _choose_encoding(features)
        encoded = self.encoding(sample).float()
        self.mean = encoded.mean(0)
        self.std = (encoded - self.mean).square().mean(0).sqrt()
        self._kept = None
        if len(features) * len(self.mean) <= _MAX_KEPT:
            self._kept = torch.cat([self._encode(part) for part in features.split(_SAMPLE_ROWS)])

    def __getitem__(self, rows: Tensor) -> Tensor:
        """Return a new tensor with the inputs of these rows on a further axis."""
        if self._kept is None:
            return self._encode(self.features[rows.flatten()]).unflatten(0, rows.shape)
        return embedding(rows, self._kept)  # five times as fast as indexing

    def _encode(self, features: Tensor) -> Tensor:
        return (self.encoding(features).float() - self.mean).contiguous()


def _choose_encoding(features: Tensor) -> Encoding:
    # With the extremes, a column that is constant only in the sample still counts.
    sample = torch.cat([features[:_SAMPLE_ROWS], torch.stack(features.aminmax(dim=0))])
    columns = sample.cpu().double().numpy().T
    tallies = [np.unique(column, return_counts=True) for column in columns]
    n_numeric = sum(len(values) > 2 for values, _ in tallies)
    linear, ramps = [], []
    for source, (column, (values, counts)) in enumerate(zip(columns, tallies, strict=True)):
        if len(values) == 2:
            linear.append((source, values[0], (values[1] - values[0]) / _INDICATOR_STEP))
        elif len(values) > 2:
            linear.append((source, *_median_and_spread(column)))
            wanted = int(_MIN_BINS * counts.mean() ** 0.5)
            if (n_bins := min(wanted, _MAX_BINS, _TOTAL_BINS // n_numeric)) > 1:
                edges = _bin_edges(values, counts, n_bins)
                ramps += [(source, *ramp) for ramp in zip(edges, np.diff(edges), strict=False)]

    encoding = Encoding(len(linear), len(ramps), _CLIP).to(features.device, features.dtype)
    table = torch.tensor(linear + ramps, dtype=torch.float64).view(-1, 3)
    encoding.source.copy_(table[:, 0])
    encoding.shift.copy_(table[:, 1])
    limits = torch.finfo(features.dtype)
    encoding.scale.copy_(table[:, 2].clamp(limits.tiny, limits.max))
    return encoding


def _median_and_spread(column: NDArray) -> tuple[float, float]:
    """Return the interquartile range as the spread, or its like among the untied values."""
    low, median, high = np.quantile(column, [0.25, 0.5, 0.75])
    return median, high - low or 2 * np.median(np.abs(column[column != median] - median))


def _bin_edges(values: NDArray, counts: NDArray, n_bins: int) -> NDArray:
    """Return quantiles, under counts capped so that no value takes up more than one bin.

    A column that is nine tenths zeros then spends its bins on the other tenth.
    """
    if len(values) <= n_bins + 1:
        return values
    # If the k commonest values get a bin each, the others' rows share the remaining bins.
    others = np.sort(counts).cumsum()[::-1][:n_bins]
    counts = np.minimum(counts, (others / np.arange(n_bins, 0, -1)).min())
    rank = counts.cumsum() - counts / 2
    index = np.interp(np.linspace(rank[0], rank[-1], n_bins + 1), rank, np.arange(len(values)))
    return values[np.unique(index.round().astype(int))]
