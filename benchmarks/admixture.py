"""`Admixture` beside ADAMIXTURE and fastmixture on genotypes, and beside NMF and LDA on documents.

    python -m benchmarks.admixture FOLDER [accuracy speed memory topics] [--peers BIN] [--bed FILE]

Simulated files and the peers' results are kept in FOLDER, and a peer is not run again unless
`--again` is given. BIN is the folder of the peers' commands; `--bed` adds a real file, at k=5.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from sklearn.decomposition import NMF, LatentDirichletAllocation

import sfumato
from benchmarks.speed.measure import duration, heading, row, timed

_BED_CODES = np.array([3, 2, 0, 1], np.uint8)  # of 0, 1 and 2 copies, and of a missing call
_VARIANTS_AT_A_TIME = 2000
# A child's peak memory starts from its parent's, so a small process starts each one.
_WATCHER = """
import json, resource, subprocess, sys, time
start, finished = time.perf_counter(), True
quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
try:
    subprocess.run(sys.argv[2:], timeout=float(sys.argv[1]), check=True, **quiet)
except subprocess.TimeoutExpired:
    finished = False
seconds, used = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
print(json.dumps([seconds, used.ru_utime + used.ru_stime, used.ru_maxrss * 1024 / 1e6, finished]))
"""


class Design(NamedTuple):
    n_people: int
    n_variants: int
    k: int
    fst: float
    unmixed: float  # the share of people who come from one source

    @property
    def name(self) -> str:
        return "-".join(f"{value:g}" for value in self).replace(".", "_")


class Process(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mb: float
    finished: bool

    def __str__(self) -> str:
        return f"{'' if self.finished else 'stopped at '}{duration(self.seconds)}"


ACCURACY = [
    Design(600, 10_000, 3, 0.01, 0.3),
    Design(600, 10_000, 3, 0.1, 0),
    Design(600, 10_000, 5, 0.01, 0),
    Design(600, 10_000, 5, 0.05, 0.3),
    Design(600, 10_000, 8, 0.02, 0.3),
    Design(600, 10_000, 8, 0.1, 0),
]
SPEED, MEMORY = Design(2000, 30_000, 5, 0.05, 0.3), Design(5000, 200_000, 5, 0.05, 0.3)
# Documents, terms, topics, words in a document, and how evenly a document mixes the topics.
CORPORA = [(2000, 2000, 5, 100, 0.3), (1000, 1000, 3, 40, 1.0), (5000, 5000, 12, 150, 0.1)]


def simulated(design: Design, folder: Path) -> tuple[Path, np.ndarray]:
    """A .bed file after Balding and Nichols, with 0.5% of calls missing, and true proportions."""
    n, m, k, fst, unmixed = design
    rng, path = np.random.default_rng([n, m, k, int(1000 * fst)]), folder / f"{design.name}.bed"
    truth = rng.dirichlet(np.ones(k), n)
    truth[: int(unmixed * n)] = np.eye(k)[np.arange(int(unmixed * n)) % k]
    if path.with_suffix(".fam").exists():
        return path, truth
    with path.open("wb") as bed:
        bed.write(bytes([0x6C, 0x1B, 1]))
        for start in range(0, m, _VARIANTS_AT_A_TIME):
            common, scale = (
                rng.uniform(0.05, 0.95, (min(_VARIANTS_AT_A_TIME, m - start), 1)),
                1 / fst - 1,
            )
            chances = rng.beta(common * scale, (1 - common) * scale, (len(common), k)) @ truth.T
            draws = rng.random((3, *chances.shape), np.float32)
            copies = (draws[0] < chances).astype(np.uint8) + (draws[1] < chances)
            copies[draws[2] < 0.005] = 3
            codes = np.pad(_BED_CODES[copies], ((0, 0), (0, -n % 4)))
            bed.write(sum(codes[:, place::4] << 2 * place for place in range(4)).tobytes())
    path.with_suffix(".bim").write_text("".join(f"1\trs{j}\t0\t{j + 1}\tA\tG\n" for j in range(m)))
    path.with_suffix(".fam").write_text("".join(f"F{i} I{i} 0 0 0 -9\n" for i in range(n)))
    return path, truth


def run(command: list, timeout: float) -> Process:
    watcher = [sys.executable, "-S", "-c", _WATCHER, *map(str, [timeout, *command])]
    return Process(*json.loads(subprocess.check_output(watcher)))


def run_peer(peer: str, bed: Path, k: int, given: argparse.Namespace) -> tuple[Process, Path]:
    """With its default settings, on all cores. Returns also its .Q file."""
    out, threads = given.folder / peer / bed.stem, len(os.sched_getaffinity(0))
    out.mkdir(parents=True, exist_ok=True)
    if given.again or not (out / "process.json").exists():
        own = {
            "adamixture": ["--data_path", bed, "--save_dir", out, "--name", "fit"],
            "fastmixture": ["--bfile", bed.with_suffix(""), "--out", out / "fit"],
        }
        program = shutil.which(peer, path=given.peers) or sys.exit(f"{peer} is not installed.")
        process = run([program, "-k", k, "-t", threads, *own[peer]], given.timeout)
        (out / "process.json").write_text(json.dumps(process))
    return Process(*json.loads((out / "process.json").read_text())), next(out.glob("*.Q"), out)


def run_ours(bed: Path, k: int, given: argparse.Namespace, *options: str) -> Process:
    fit = ["fit", bed, "-k", k, "-o", given.folder / "sfumato" / bed.stem, *options]
    return run([sys.executable, "-m", "sfumato", *fit], 10 * given.timeout)


def error(found: np.ndarray, truth: np.ndarray) -> float:
    """Root mean square, after the best matching of sources."""
    costs = np.square(found[:, :, None] - truth[:, None]).mean(axis=0)
    return float(np.sqrt(costs[linear_sum_assignment(costs)].mean()))


def log_likelihood(bed: Path, proportions: np.ndarray, frequencies: np.ndarray) -> float:
    """Computed here alike for every program, whichever allele it counts at a variant."""
    packed = np.fromfile(bed, np.uint8, offset=3).reshape(len(frequencies), -1)
    total, proportions = 0.0, proportions / proportions.sum(axis=1, keepdims=True)
    for start in range(0, len(packed), _VARIANTS_AT_A_TIME):
        own = slice(start, start + _VARIANTS_AT_A_TIME)
        codes = (packed[own, :, None] >> np.uint8([0, 2, 4, 6])) & 3
        codes = codes.reshape(len(codes), -1)[:, : len(proportions)]
        first, second = np.array([2, 0, 1, 0])[codes], np.array([0, 0, 1, 2])[codes]
        chances = (frequencies[own] @ proportions.T).clip(1e-9, 1 - 1e-9)
        logs = np.log(chances), np.log1p(-chances)
        either = [(first * a + second * b).sum(axis=1) for a, b in (logs, logs[::-1])]
        total += np.maximum(*either).sum()
    return total


def accuracy(given: argparse.Namespace) -> None:
    titles = "Error", "ADAMIXTURE's", "Log-likelihood", "Less ADAMIXTURE's, relatively", "Steps"
    heading("Proportions", "People-variants-k-Fst-unmixed", *titles)
    cases = [(*simulated(design, given.folder), design.k) for design in ACCURACY]
    for bed, truth, k in cases + [(bed, None, 5) for bed in given.bed]:
        theirs = run_peer("adamixture", bed, k, given)[1]
        model = sfumato.Admixture(k, random_state=0).fit(sfumato.read_table(bed))
        fits = [(model.membership_, model.profiles_.to_numpy().T)]
        fits.append((np.loadtxt(theirs), np.loadtxt(theirs.with_suffix(".P"))))
        errors = ["" if truth is None else f"{error(found, truth):.4f}" for found, _ in fits]
        ours, peer = (log_likelihood(bed, *fit) for fit in fits)
        row(bed.stem, *errors, f"{ours:,.1f}", f"{(ours - peer) / -peer:+.1e}", model.n_iter_)


def speed(given: argparse.Namespace) -> None:
    titles = "sfumato", "With its report", "ADAMIXTURE", "fastmixture", "Speed-up", "With report"
    heading("File to results, as whole processes, k=5", "File", *titles)
    for bed in [*given.bed, simulated(SPEED, given.folder)[0]]:
        ours = [
            min(run_ours(bed, 5, given, "--method", "admixture", *options) for _ in range(2))
            for options in (["--no-report"], [])
        ]
        peers = [run_peer(peer, bed, 5, given)[0] for peer in ("adamixture", "fastmixture")]
        row(bed.stem, *ours, *peers, *(f"{min(peers).seconds / own.seconds:.1f}x" for own in ours))
    default = min(run_ours(bed, 5, given) for _ in range(2))
    imports = min(run_imports() for _ in range(3))
    print(f"\nThe default method, with its report: {default}; imports alone: {imports}.")


def run_imports() -> Process:
    return run([sys.executable, "-c", "import sklearn.base, pandas, numba, pyarrow"], 60)


def memory(given: argparse.Namespace) -> None:
    heading("Memory", "File", "Size", "Time", "Peak", "Beyond the libraries", "Over the size")
    bed = simulated(MEMORY, given.folder)[0]
    size, process = bed.stat().st_size / 1e6, run_ours(bed, 5, given, "--method", "admixture")
    beyond = process.peak_mb - run_imports().peak_mb
    sizes = (f"{value:,.0f} MB" for value in (process.peak_mb, beyond))
    row(bed.stem, f"{size:.0f} MB", process, *sizes, f"{beyond / size:.1f}x")


def corpus(n: int, n_terms: int, k: int, length: int, evenness: float) -> tuple:
    """Topics favour terms of their own, over a shared law of Zipf's. Lengths vary."""
    rng = np.random.default_rng(k)
    terms = rng.gamma(0.1, size=(k, n_terms)) / np.arange(10, n_terms + 10)
    terms, truth = terms / terms.sum(axis=1, keepdims=True), rng.dirichlet([evenness] * k, n)
    lengths = rng.lognormal(np.log(length), 0.4, n).astype(int)
    return sparse.csr_array(rng.multinomial(lengths, truth @ terms)), truth


def _nmf(counts: sparse.csr_array, k: int, **settings: str) -> np.ndarray:
    model = NMF(k, random_state=0, **settings)
    words = model.fit_transform(counts) * model.components_.sum(axis=1) + 1e-12
    return words / words.sum(axis=1, keepdims=True)


def topics(_: argparse.Namespace) -> None:
    methods = {
        "sfumato": lambda counts, k: sfumato.Admixture(k, random_state=0).fit(counts).membership_,
        "NMF": _nmf,
        "NMF, Kullback-Leibler": lambda *a: _nmf(*a, beta_loss="kullback-leibler", solver="mu"),
        "LDA": lambda counts, k: LatentDirichletAllocation(k, random_state=0).fit_transform(counts),
    }
    heading("Error and time on documents", "Documents, terms, topics, words, evenness", *methods)
    for design in CORPORA:
        counts, truth = corpus(*design)
        methods["sfumato"](counts[:100], 2)  # loads the kernels
        runs = [timed(lambda: fit(counts, design[2])) for fit in methods.values()]  # noqa: B023
        row(design, *(f"{error(found, truth):.4f}, {duration(took)}" for took, found in runs))


def main() -> None:
    parts = {part.__name__: part for part in (accuracy, speed, memory, topics)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--peers")
    parser.add_argument("--bed", type=Path, action="append", default=[])
    parser.add_argument("--timeout", type=float, default=60, help="seconds, for one peer's run")
    parser.add_argument("--again", action="store_true")
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    for name in given.parts:
        parts[name](given)


if __name__ == "__main__":
    main()
