"""From Parquet files of purchases to a report, beside pandas, a sparse pivot and `KMeans`.

Run `python -m benchmarks.logs`. The log is synthetic, and is made in a temporary folder. Each side
runs in a process of its own, which is timed from start to end. Peak memory needs Linux.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.sparse import csr_array

N_SEGMENTS, N_FILES, N_DAYS = 8, 20, 365
OWN_SHARE = 0.4  # of a customer's lines are of the segment's products, and the rest of any


def write_log(folder: Path, n_lines: int, n_customers: int, n_products: int) -> pd.Series:
    """Write the files, and return each customer's planted segment. Sales follow Zipf's law."""
    rng = np.random.default_rng(0)
    segments = rng.integers(N_SEGMENTS, size=n_customers)
    activity, sales = rng.lognormal(0, 0.7, n_customers), 1 / (10 + np.arange(n_products))
    customers = pa.array([f"C{number:07d}" for number in range(n_customers)])
    products = pa.array([f"product {number}" for number in range(n_products)])
    prices, size = rng.lognormal(1.5, 0.8, n_products), n_lines // N_FILES
    for part, days in enumerate(np.array_split(np.arange(N_DAYS), N_FILES)):
        buyers = rng.choice(n_customers, size, p=activity / activity.sum())
        bought = rng.choice(n_products, size, p=sales / sales.sum())
        own = (bought - bought % N_SEGMENTS + segments[buyers]) % n_products
        bought = np.where(rng.random(size) < OWN_SHARE, own, bought)
        lines = {
            "customer": customers.take(buyers),
            "day": np.datetime64("2025-01-01", "ms") + np.sort(rng.choice(days, size)) * 86_400_000,
            "product": products.take(bought),
            "paid": (prices[bought] * (1 + rng.poisson(0.4, size))).round(2),
        }
        pq.write_table(pa.table(lines), folder / f"part-{part:02d}.parquet")
    return pd.Series(segments, customers.to_pylist())


def with_pandas(folder: Path, output: Path) -> None:
    """The usual recipe, with tf-idf so that k-means does not cluster on the totals."""
    from sklearn.cluster import KMeans
    from sklearn.feature_extraction.text import TfidfTransformer

    log = pd.read_parquet(folder)
    figures = log.groupby("customer").agg(
        last=("day", "max"), frequency=("day", "nunique"), total=("paid", "sum")
    )
    sums = log.groupby(["customer", "product"])["paid"].sum()
    pivot = csr_array((sums.to_numpy(), tuple(codes.astype("i4") for codes in sums.index.codes)))
    rows = TfidfTransformer().fit_transform(pivot.sqrt())
    figures["cluster"] = KMeans(N_SEGMENTS, random_state=0).fit_predict(rows)
    output.mkdir()
    figures.to_csv(output / "memberships.csv")


def measure(words: list[object]) -> str:
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", *map(str, words)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{words} failed.")
    seconds, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    return f"{seconds:6.1f} s, {cpu:6.1f} s of CPU, {usage.ru_maxrss * 1024 / 1e9:.2f} GB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, default=20_000_000)
    parser.add_argument("--customers", type=int, default=500_000)
    parser.add_argument("--products", type=int, default=20_000)
    parser.add_argument("--pandas", type=Path, nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.pandas:
        return with_pandas(*arguments.pandas)
    from sklearn.metrics import adjusted_rand_score

    with tempfile.TemporaryDirectory() as temporary:
        (log := Path(temporary, "log")).mkdir()
        segments = write_log(log, arguments.lines, arguments.customers, arguments.products)
        options = f"--per customer --items product --amount paid --date day -k {N_SEGMENTS} -o"
        commands = {
            "sfumato": ["sfumato", "fit", log, *options.split()],
            "pandas": ["benchmarks.logs", "--pandas", log],
        }
        for name, words in commands.items():
            cost = measure([*words, output := Path(temporary, name)])
            found = pd.read_csv(output / "memberships.csv", index_col="customer")["cluster"]
            print(f"{name:8} {cost}, ARI {adjusted_rand_score(segments[found.index], found):.3f}")
    return None


if __name__ == "__main__":
    main()
