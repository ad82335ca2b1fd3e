"""Dask: memory and recovery on a table larger than the memory allowed, and time beside peers.

python -m benchmarks.distributed large [--rows N] [--workers] [--folder DIR]
python -m benchmarks.distributed speed [--rows N] [--peer]
python -m benchmarks.distributed traffic
"""

import argparse
import pickle
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

import dask.array as da
import dask.dataframe as dd
import numpy as np
import psutil
import pyarrow as pa
from distributed import Client, wait
from pyarrow import csv, parquet
from sklearn.metrics import adjusted_rand_score

from sfumato import FCM, WeightedKernelFCM
from sfumato.arrays import spans
from sfumato.datasets import make_categorical
from sfumato.engines.dask import DaskParts

COLUMNS, INFORMATIVE, CLUSTERS, FIDELITY = 200, 50, 10, 0.6
LEVELS = pa.array(["A", "C", "G", "T"])
ROWS_IN_A_FILE = 250_000
TURNS = 5
LOOPBACK = "127.0.0.1"
STEPS_THAT_STAY = "batch", "parse", "encode_cells", "matrix", "LowRankMap", "memberships"


def planted_labels(n_rows: int) -> np.ndarray:
    """Sorted, as files often are: no file holds more than two clusters."""
    return np.repeat(np.arange(CLUSTERS, dtype=np.int8), -(-n_rows // CLUSTERS))[:n_rows]


def write_files(folder: Path, n_rows: int) -> None:
    rng = np.random.default_rng(0)
    templates = rng.integers(len(LEVELS), size=(INFORMATIVE, CLUSTERS), dtype=np.int8)
    labels = planted_labels(n_rows)
    folder.mkdir(parents=True)
    for number, rows in enumerate(spans(n_rows, ROWS_IN_A_FILE)):
        own = labels[rows]
        cells = rng.integers(len(LEVELS), size=(COLUMNS, len(own)), dtype=np.int8)
        follows = rng.random((INFORMATIVE, len(own)), np.float32) < FIDELITY
        cells[:INFORMATIVE][follows] = templates[:, own][follows]
        columns = {f"q{i}": pa.DictionaryArray.from_arrays(c, LEVELS) for i, c in enumerate(cells)}
        path = folder / f"part-{number}.parquet"
        parquet.write_table(pa.table(columns), path, write_statistics=False)


def python(*words: Any, **options: Any) -> psutil.Popen:
    return psutil.Popen([sys.executable, "-m", *map(str, words)], **options)


@contextmanager
def started_cluster(scratch: Path, memory_limit: str) -> Iterator[tuple[str, list[psutil.Popen]]]:
    """A scheduler and two workers, started as the manual shows. Yields the address and them."""
    contact = scratch / "scheduler.json"
    contact.unlink(missing_ok=True)
    common = "--host", LOOPBACK, "--no-dashboard", "--scheduler-file", contact
    common += "--dashboard-address", f"{LOOPBACK}:0"
    worker = "--nthreads", 1, "--memory-limit", memory_limit, "--local-directory", scratch
    commands = [("scheduler", "--port", 0), ("worker", "--nworkers", 2, *worker)]
    processes = [python("dask", *words, *common, stderr=subprocess.DEVNULL) for words in commands]
    try:
        with Client(scheduler_file=contact) as client:
            client.wait_for_workers(2, timeout=120)
            address = client.scheduler.address
        yield address, [p for top in processes for p in (top, *top.children(recursive=True))]
    finally:
        for process in reversed(processes):
            process.terminate()
            process.wait()


def peak_memory(command: psutil.Popen, others: list[psutil.Popen]) -> tuple[int, int]:
    """The most bytes of all processes together until `command` ends, looking every 20 ms.

    The first figure adds up resident sizes. The second counts shared libraries only once.
    """
    summed = once = 0
    while command.poll() is None:
        with suppress(psutil.NoSuchProcess):
            sizes = [process.memory_info() for process in (command, *others)]
            resident, shared = sum(size.rss for size in sizes), [size.shared for size in sizes]
            summed, once = max(summed, resident), max(once, resident - sum(shared) + max(shared))
        time.sleep(0.02)
    if command.returncode:
        raise SystemExit("The fit failed.")
    return summed, once


def large(n_rows: int, on_workers: bool, folder: Path | None, memory_limit: str) -> None:
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if not (folder := folder or scratch / "data").exists():
            write_files(folder, n_rows)
        words, others = ["fit", folder, "-o", scratch / "out"], []
        if on_workers:
            address, others = stack.enter_context(started_cluster(scratch, memory_limit))
            words += ["--scheduler", address]
        start = time.perf_counter()
        summed, once = peak_memory(python("sfumato", *words, stdout=subprocess.DEVNULL), others)
        seconds = time.perf_counter() - start
        only = csv.ConvertOptions(include_columns=["cluster"], column_types={"cluster": pa.int8()})
        found = csv.read_csv(scratch / "out/memberships.csv", convert_options=only)[0].to_numpy()
    where = f"two workers of {memory_limit}" if on_workers else "the embedded scheduler"
    print(f"sfumato fit, {n_rows:,} x {COLUMNS} from Parquet, on {where}")
    print(f"  {seconds:.0f} s; peak of {1 + len(others)} processes together {once / 1e9:.2f} GB")
    print(f"  {summed / 1e9:.2f} GB if each is charged for the libraries that they share")
    score = adjusted_rand_score(planted_labels(n_rows), found)
    print(f"  {found.max() + 1} clusters found, {CLUSTERS} planted; ARI {score:.4f}")


def timed(model: Any, X: Any) -> tuple[float, np.ndarray]:
    """The seconds to fit and to get all labels, and those labels."""
    start = time.perf_counter()
    labels = np.asarray(model.fit(X).labels_)
    return time.perf_counter() - start, labels


def one_hot(cells: np.ndarray) -> np.ndarray:
    return np.eye(len(LEVELS), dtype=np.float32)[cells].reshape(len(cells), -1)


def two_workers() -> Client:
    return Client(
        n_workers=2, threads_per_worker=1, host=LOOPBACK, dashboard_address=None,
        scheduler_kwargs={"dashboard_address": f"{LOOPBACK}:0"},
    )  # fmt: skip


def traffic() -> None:
    """What a default fit sends and gets back in each pass, and what Dask charges for a pass."""
    table = make_categorical(400_000, COLUMNS, CLUSTERS, n_informative=INFORMATIVE).frame()
    lazy = dd.from_pandas(table, npartitions=4)
    apply, calls = DaskParts.apply, []

    def watched(parts: DaskParts, function: Any, *others: Any) -> DaskParts:
        calls.append((function, result := apply(parts, function, *others)))
        return result

    with patch.object(DaskParts, "apply", watched):
        WeightedKernelFCM(random_state=0).fit(lazy)
    print("| Step | Function, bytes | Result for 100,000 rows, bytes |\n|---|---|---|")
    for function, parts in calls:
        sent, made = (len(pickle.dumps(value)) for value in (function, parts.select([0]).gather()))
        name = step_name(function)
        print(f"| {name} | {sent:,} | {made:,}{', which stay' * (name in STEPS_THAT_STAY)} |")
    with two_workers():
        for n_parts in 2, 1000:
            rows = da.random.default_rng(0).random((20 * n_parts, 2), chunks=(20, 2))
            FCM(init=np.eye(2), m=2, max_iter=4, tol=0, verbose=stamp(stamps := [])).fit(rows)
            print(f"A pass over {n_parts:,} tiny partitions: {1e3 * min(np.diff(stamps)):.0f} ms")


def stamp(stamps: list[float]) -> Callable[..., None]:
    return lambda *_: stamps.append(time.perf_counter())


def step_name(function: Any) -> str:
    arguments = getattr(function, "args", ())
    if arguments and type(arguments[0]) is tuple:  # a chain of chunk functions
        return step_name(arguments[0][-1])
    if len(arguments) == 2 and callable(arguments[0]) and type(arguments[1]) is tuple:
        return step_name(arguments[0])  # wrapped so as to pass over empty partitions
    function = getattr(function, "func", function)
    return getattr(function, "__name__", type(function).__name__).strip("_")


def speed(n_rows: int, with_peer: bool) -> None:
    planted = make_categorical(n_rows, COLUMNS, CLUSTERS, n_informative=INFORMATIVE)
    settings = {"categorical": "all", "random_state": 0, "n_jobs": 2}
    models = {
        "WeightedKernelFCM": WeightedKernelFCM(CLUSTERS, **settings),
        "FCM": FCM(CLUSTERS, **settings),
    }
    with two_workers() as client:
        with warnings.catch_warnings(action="ignore"):  # of a large graph
            lazy = da.from_array(planted.table, (n_rows // 8, -1), name=False).persist()
        wait(lazy)
        client.rebalance()
        print(f"{n_rows:,} x {COLUMNS}, {CLUSTERS} clusters; fit and all labels, best of {TURNS}")
        print("| Method | Two threads, s | Two workers, s | Ratio | ARI |\n|---|---|---|---|---|")
        on_workers = {}
        for name, model in models.items():
            # In turns, so that a slow spell of the machine falls on both.
            turns = [timed(model, X) for _ in range(TURNS) for X in (planted.table, lazy)]
            seconds, labels = [turn[0] for turn in turns], turns[-1][1]
            local, on_workers[name] = min(seconds[::2]), min(seconds[1::2])
            figures = local, on_workers[name], on_workers[name] / local
            score = adjusted_rand_score(planted.labels, labels)
            print(f"| {name} | {' | '.join(f'{x:.2f}' for x in figures)} | {score:.3f} |")
        if with_peer:
            from dask_ml.cluster import KMeans

            chunks = (lazy.chunks[0], (COLUMNS * len(LEVELS),))
            wide = lazy.map_blocks(one_hot, chunks=chunks, dtype=np.float32).persist()
            wait(wide)
            seconds, labels = timed(KMeans(CLUSTERS, random_state=0), wide)
            score = adjusted_rand_score(planted.labels, labels)
            print(f"dask-ml KMeans, one run on the ready one-hot: {seconds:.1f} s, ARI {score:.3f}")
            for name, ours in on_workers.items():
                print(f"  {name} is {seconds / ours:.1f}x as fast")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=["large", "speed", "traffic"])
    parser.add_argument("--rows", type=int, help="20,000,000 for large and 2,000,000 for speed")
    parser.add_argument("--workers", action="store_true", help="large: use a two-worker cluster")
    parser.add_argument("--memory-limit", default="750MB", help="large: of each worker")
    parser.add_argument("--folder", type=Path, help="large: keep the Parquet files here")
    parser.add_argument("--peer", action="store_true", help="speed: time dask-ml too")
    given = parser.parse_args()
    if given.part == "large":
        large(given.rows or 20_000_000, given.workers, given.folder, given.memory_limit)
    elif given.part == "speed":
        speed(given.rows or 2_000_000, given.peer)
    else:
        traffic()


if __name__ == "__main__":
    main()
