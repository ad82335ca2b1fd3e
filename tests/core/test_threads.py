"""How many threads a fit takes."""

import os
import subprocess
import sys
import threading

import pytest
from joblib import Parallel, delayed, parallel_config

from sfumato.engines import threads
from sfumato.engines.threads import n_threads, parallel_map, running


def threads_for(n_jobs):
    with running(n_jobs):
        return n_threads()


@pytest.mark.parametrize(
    ("variable", "n_jobs", "expected"),
    [
        ("", None, 8),
        ("3", None, 3),
        (" 4, 2", None, 4),
        ("0", None, 8),
        ("many", None, 8),
        ("1", 5, 5),
        ("1", -1, 8),
        ("1", -2, 7),
    ],
)
def test_omp_num_threads_is_the_default_and_n_jobs_wins(monkeypatch, variable, n_jobs, expected):
    monkeypatch.setattr(threads, "_n_cores", lambda: 8)
    monkeypatch.setattr(threads, "_OMP_NUM_THREADS", variable)
    assert threads_for(n_jobs) == expected


def test_omp_num_threads_is_read_when_the_package_is_imported():
    script = (
        "import os, sfumato; os.environ['OMP_NUM_THREADS'] = '1'\n"  # as a local Dask Client does
        "from sfumato.engines.threads import n_threads, running\n"
        "with running(): print(n_threads())"
    )
    environment = os.environ | {"OMP_NUM_THREADS": "3"}
    assert int(subprocess.check_output([sys.executable, "-c", script], env=environment)) == 3


def test_a_joblib_worker_takes_only_its_share_of_the_cores():
    def in_worker():
        with running():
            return n_threads()

    with parallel_config("loky", inner_max_num_threads=1):
        assert Parallel(2)(delayed(in_worker)() for _ in range(2)) == [1, 1]


def test_a_step_with_no_n_jobs_of_its_own_keeps_to_its_callers():
    both_threads = threading.Barrier(2, timeout=30)

    def nested(_):
        both_threads.wait()
        return threads_for(None)

    with running(3):
        assert threads_for(None) == 3
        assert parallel_map(nested, range(2)) == [1, 1]
