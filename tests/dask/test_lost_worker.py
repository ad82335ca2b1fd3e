"""A worker is killed while it holds encoded rows, and the result is still that of memory."""

import os

import numpy as np
import pytest

import sfumato
from sfumato.datasets import make_categorical

pytestmark = pytest.mark.slow
engine = pytest.importorskip("sfumato.engines.dask", exc_type=ImportError)
TABLE = make_categorical(300, 12, 3, fidelity=0.6).frame()


def memberships_of(name):
    return lambda table: getattr(sfumato, name)(3, random_state=0).fit(table).membership_


def compared(table):
    return sfumato.compare(table, [2, 3], sfumato.LatentClass(random_state=0)).models[3].membership_


def tabulated(table):
    model = sfumato.FCM(3, random_state=0).fit(TABLE)
    return sfumato.crosstabs(model, table).frame.select_dtypes("number")


METHODS = "WeightedKernelFCM", "LatentClass", "GustafsonKessel", "Admixture"
JOBS = {name: memberships_of(name) for name in METHODS}
JOBS |= {"compare": compared, "crosstabs": tabulated}


@pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)
def test_the_result_is_that_of_memory(client, cut, monkeypatch, job):
    client.wait_for_workers(2)
    killed, reduce = [], engine.DaskParts.reduce

    def reduce_then_kill(parts, combine):
        result = reduce(parts, combine)
        for address, keys in client.has_what().items():
            if not killed and any(
                "sfumato-keep" in str(key) and key in parts.graph for key in keys
            ):
                killed.append(client.run(os.getpid, workers=[address])[address])
                os.kill(killed[0], 9)
        return result

    monkeypatch.setattr(engine.DaskParts, "reduce", reduce_then_kill)
    found = np.asarray(job(cut(TABLE, [0, 70, 160, 230, 300])), float)
    assert killed
    np.testing.assert_allclose(found, np.asarray(job(TABLE), float), atol=1e-3)
