"""The sample that stands for a stream."""

import numpy as np
import pytest

from sklearn_grf.fitting import Stream, _stream
from sklearn_grf.table import Data


@pytest.mark.parametrize("size", [100, 7000])
def test_a_full_sample_is_bounded_and_weighs_early_and_late_rows_alike(monkeypatch, size):
    monkeypatch.setattr(_stream, "_ROW_RANGE", (2000, 2000))
    data = Data.of(np.linspace(0, 1, 35_000)[:, None], ["time"])
    stream = Stream(data[:0])
    for first in range(0, len(data), size):
        stream = stream.extended(data[first : first + size], None, seed=0)
    sample = stream.sample
    assert len(sample) == 2000
    assert sample.weight.sum() == pytest.approx(35_000, rel=0.07)
    assert np.average(sample.values[:, 0], weights=sample.weight) == pytest.approx(0.5, abs=0.025)
