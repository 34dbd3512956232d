"""Searches and partitioned tables on a real cluster of two processes."""

import os
from pathlib import Path

import dask.dataframe as dd
import joblib
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose
from sklearn.model_selection import GridSearchCV, KFold
from skorch.callbacks import Callback

from sklearn_grf import GraphicalFlowDensity
from sklearn_grf.datasets import make_tree

DATA = make_tree(400, random_state=0)
GRID = {"dag": [[], DATA.dag]}


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as own,
    ):
        own.amm.stop()  # its memory manager would drop the copies that `scatter` makes
        yield own


def test_a_search_gives_the_serial_result_even_if_a_worker_dies(client, tmp_path):
    class DieOnce(Callback):
        def on_epoch_end(self, net, **kwargs):
            try:
                Path(tmp_path, "died").touch(exist_ok=False)
            except FileExistsError:
                return
            os._exit(1)

    model = GraphicalFlowDensity(max_epochs=2, random_state=0)
    serial = GridSearchCV(model, GRID, cv=2).fit(DATA.frame)
    # joblib would put an array of indices on one worker only, which would take it along.
    folds = [(train.tolist(), test.tolist()) for train, test in KFold(2).split(DATA.frame)]
    with joblib.parallel_config(backend="dask", scatter=[DATA.frame]):
        search = GridSearchCV(model.set_params(callbacks=[DieOnce()]), GRID, cv=folds, n_jobs=2)
        search.fit(DATA.frame)
    assert (tmp_path / "died").exists()
    assert_allclose(*(each.cv_results_["mean_test_score"] for each in (search, serial)), rtol=1e-5)


def test_parquet_files_are_scored_and_transformed_by_partition(client, tmp_path):
    model = (
        GraphicalFlowDensity(DATA.dag, max_epochs=2).set_output(transform="pandas").fit(DATA.frame)
    )
    dd.from_pandas(DATA.frame, npartitions=3).to_parquet(tmp_path)
    table = dd.read_parquet(tmp_path)
    scores = table.map_partitions(model.score_nodes, meta=table._meta).sum(axis=1).compute()
    assert_allclose(scores, model.score_samples(DATA.frame))
    noise = table.map_partitions(model.transform, meta=table._meta).compute()
    pd.testing.assert_frame_equal(noise, model.transform(DATA.frame))
