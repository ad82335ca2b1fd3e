from itertools import pairwise

import pandas as pd
import pytest


@pytest.fixture(scope="session")
def cluster():
    """Two worker processes of one thread each, on loopback. Nannies restart a worker that dies."""
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
        silence_logs=50,
    ) as cluster:  # fmt: skip
        yield cluster


@pytest.fixture
def client(cluster):
    with cluster.get_client() as client:
        yield client


@pytest.fixture
def cut():
    """Makes a Dask frame from a list of frames, or from one frame and the rows to cut it at."""
    dask = pytest.importorskip("dask")
    dd = pytest.importorskip("dask.dataframe")

    def make(table, cuts=None):
        frames = table if cuts is None else [table[a:b] for a, b in pairwise(cuts)]
        with dask.config.set({"dataframe.convert-string": False}):
            return dd.from_map(
                pd.DataFrame.copy, frames, meta=frames[0][:0], enforce_metadata=False
            )

    return make
