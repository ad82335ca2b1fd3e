"""python -m benchmarks.speed [PART ...] [--data DIR]: print Markdown tables of time and memory."""

import argparse
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from benchmarks.speed import work
from benchmarks.speed.commands import commands
from benchmarks.speed.measure import duration, heading, isolated, row, speedup
from benchmarks.speed.tables import Shape

WIDE = Shape(100_000, 1_000, n_informative=50)
FLOATS = Shape(1_000_000, 32, kind="float32")
UNIT_VECTORS = Shape(100_000, 384, n_clusters=500, kind="unit vectors")
COUNTS = Shape(200_000, 50_000, kind="counts")
MEDIUM = Shape(20_000, 100)
FRAME = Shape(1_000_000, 100, container="pandas")
ESTIMATORS = [
    work.DEFAULT, "FCM", "KernelFCM", "PFCM", "IKFCM", "IntuitionisticFCM", "FuzzyKModes",
    "NJWSpectral", "GustafsonKessel", "LatentClass",
]  # fmt: skip
ODD_SHAPES = [
    Shape(50_000, 500, n_levels=2, fidelity=0.25),
    Shape(50_000, 100, n_levels=50, fidelity=0.2),
    Shape(100_000, 200, n_clusters=2, fidelity=0.15),
    Shape(50_000, 200, n_clusters=100),
    Shape(500, 200_000, fidelity=0.1),
    Shape(5_000_000, 20, fidelity=0.6),
    Shape(50_000, 200, missing=0.2, fidelity=0.3),
]
BESIDE_FAISS = [
    WIDE,
    Shape(50_000, 200, n_clusters=100),
    Shape(5_000_000, 20, n_clusters=8, fidelity=0.7),
    FLOATS,
    Shape(200_000, 384, n_clusters=50, kind="float32"),
]
_COMPARISON = "Work", "sfumato", "Peer", "Peer's time", "Speed-up"


def iterations(_: Path | None) -> None:
    heading("One FCM iteration", "Table", "sfumato", "One read", "KMeans", "scikit-fuzzy")
    for shape, m in (WIDE, 1.01), (FLOATS, 1.3), (replace(FLOATS, kind="float64"), 1.3):
        ours = isolated(work.iteration, shape, m)
        peers = [isolated(peer, shape) for peer in (work.iteration_k_means, work.iteration_skfuzzy)]
        beside = [f"{duration(peer.seconds)} ({speedup(ours, peer)})" for peer in peers]
        read = isolated(work.one_read, shape)
        row(shape, duration(ours.seconds), duration(read.seconds), *beside)


def faiss(_: Path | None) -> None:
    threads = "Second thread", "Serial share"
    heading("Beside faiss and SuperKMeans", "Table", "Default", "Peer", "Speed-up", *threads)
    cases = [(shape, work.fit_faiss) for shape in BESIDE_FAISS]
    for shape, fit_peer in *cases, (UNIT_VECTORS, work.fit_superkmeans):
        ours, alone = (isolated(work.fit, shape, work.DEFAULT, {"n_jobs": n}) for n in (2, 1))
        peer = isolated(fit_peer, shape)
        serial = f"{min(2 * ours.seconds / alone.seconds - 1, 1):.0%}"  # by Amdahl's law
        row(shape, ours, peer, speedup(ours, peer), speedup(ours, alone), serial)


def fits(data: Path | None) -> None:
    heading("Whole fits at the defaults, encoding included", *_COMPARISON)
    for shape in WIDE, COUNTS:
        ours = isolated(work.fit, shape)
        peer = isolated(work.fit_k_means, shape, 1)
        row(f"Default, {shape}", ours, "KMeans(n_init=1)", peer, speedup(ours, peer))
    for name in ("splice", "mushroom") if data else ():
        ours, peer = (
            isolated(f, data / f"{name}.csv") for f in (work.fit_file, work.fit_file_stepmix)
        )
        row(f"Default, {name}", ours, "StepMix(n_init=5)", peer, speedup(ours, peer))
    ours, peer = isolated(work.fit, MEDIUM, "FuzzyKModes"), isolated(work.fit_k_modes, MEDIUM)
    row(f"FuzzyKModes, {MEDIUM}", ours, "KModes(n_init=1)", peer, speedup(ours, peer))
    for shape in Shape(3_000, 1_000), Shape(3_000, 1_000, kind="float64"):
        ours, peer = isolated(work.relieff, shape), isolated(work.relieff_fast_select, shape)
        row(f"ReliefF, {shape}", ours, "fast-select", peer, speedup(ours, peer))
    frame = replace(WIDE, container="pandas")
    choosing = isolated(work.fit, frame, work.DEFAULT, {"n_clusters": "auto"})
    row(f"Default, choosing k, {frame}", choosing, "", "", "")
    row("Default, Iris, choosing k", isolated(work.fit_iris), "", "", "")


def predictions(_: Path | None) -> None:
    heading("predict, beside the encoder and KMeans.predict", "Rows", "sfumato", "Peer", "Speed-up")
    cases = [(replace(FRAME, container=held), None) for held in ("pandas", "array")]
    cases += [
        (replace(FRAME, n_rows=100_000, container=c), None) for c in ("strings", "polars", "arrow")
    ]
    cases += [(FLOATS, None), (COUNTS, None)]
    cases += [(replace(MEDIUM, container=held), 1) for held in ("pandas", "strings", "array")]
    for shape, n_rows in cases:
        ours, peer = (isolated(work.predict, shape, n_rows, is_peer) for is_peer in (False, True))
        times = duration(ours.seconds), duration(peer.seconds)
        row(f"One row of {shape}" if n_rows else shape, *times, speedup(ours, peer))


def estimators(_: Path | None) -> None:
    bases = [MEDIUM, Shape(20_000, 32, kind="float64"), Shape(10_000, 5_000, kind="counts")]
    for base in bases:
        shapes = [replace(base, n_rows=n_rows) for n_rows in (1_000, base.n_rows, 10 * base.n_rows)]
        heading(f"Every estimator, {base.kind}", "", *shapes)
        for name in ESTIMATORS:
            row(name, *(isolated(work.fit, shape, name) for shape in shapes))
        row("KMeans(n_init=10)", *(isolated(work.fit_k_means, shape, 10) for shape in shapes))


def shapes(_: Path | None) -> None:
    heading(
        "Other shapes and containers", "Table", "Default", "FCM", "KMeans(n_init=1)", "Speed-ups"
    )
    held = [replace(MEDIUM, container=held) for held in ("pandas", "strings", "polars", "arrow")]
    for shape in *ODD_SHAPES, *held:
        ours = [isolated(work.fit, shape, name) for name in (work.DEFAULT, "FCM")]
        peer = isolated(work.fit_k_means, shape, 1)
        row(shape, *ours, peer, ", ".join(speedup(result, peer) for result in ours))


def explanations(_: Path | None) -> None:
    heading("Explaining a fit", "Table", "describe", "Report", "sfumato fit, whole process")
    for n_rows, n_columns in (1_000, 100), (20_000, 100), (200_000, 100), (2_000, 10_000):
        shape = Shape(n_rows, n_columns, container="pandas")
        times = [isolated(work.explain, shape, as_report) for as_report in (False, True)]
        row(shape, *(duration(t.seconds) for t in (*times, isolated(work.command_line, shape))))


def comparisons(_: Path | None) -> None:
    heading("3 to 7 clusters", "Table", "compare", "Five fits with their stability", "Ratio")
    for n_rows in 1_000, 100_000:
        levels = Shape(n_rows, 40, n_clusters=5, container="strings")
        for label, shape in (f"Survey, {n_rows:,} x 15", n_rows), (levels, levels):
            ours, apart = (isolated(work.five_solutions, shape, own) for own in (True, False))
            ratio = f"{ours.seconds / apart.seconds:.2f}"
            row(label, duration(ours.seconds), duration(apart.seconds), ratio)


def scaling(_: Path | None) -> None:
    heading("Growth of the default method's fit", "Table", "Result", "Time", "Memory")
    base = Shape(50_000, 500, n_informative=50)
    first = isolated(work.fit, base)
    row(base, first, "", "")
    for shape in replace(base, n_rows=500_000), replace(base, n_columns=5_000):
        grown = isolated(work.fit, shape)
        row(shape, grown, speedup(first, grown), f"{grown.peak_mb / first.peak_mb:.1f}x")
    heading("Threads", "Work", "One thread", "Two threads", "Speed-up")
    for shape, m in (WIDE, 1.01), (FLOATS, 1.3):
        one, two = (isolated(work.iteration, shape, m, n_jobs) for n_jobs in (1, 2))
        row(f"Iteration, {shape}", duration(one.seconds), duration(two.seconds), speedup(two, one))
    for shape in WIDE, replace(WIDE, n_rows=1_000_000), COUNTS:
        one, two = (isolated(work.fit, shape, work.DEFAULT, {"n_jobs": n}) for n in (1, 2))
        row(f"Default, {shape}", duration(one.seconds), duration(two.seconds), speedup(two, one))


def kernels(_: Path | None) -> None:
    """The work that leans on our own kernels, for `portability` to run on two instruction sets."""
    for shape, m in (WIDE, 1.01), (FLOATS, 1.3), (replace(FLOATS, kind="float64"), 1.3):
        row(f"Iteration, {shape}", duration(isolated(work.iteration, shape, m).seconds))
    for shape in WIDE, COUNTS:
        row(f"Default, {shape}", isolated(work.fit, shape))
    row("ReliefF, 3,000 x 1,000", duration(isolated(work.relieff, Shape(3_000, 1_000)).seconds))


def portability(_: Path | None) -> None:
    avx2 = {
        "NUMBA_CPU_NAME": "x86-64-v3",
        "NUMBA_CPU_FEATURES": "",
        "OPENBLAS_CORETYPE": "Haswell",
        "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    }
    for title, environment in ("As compiled for this processor", {}), ("Held to AVX2", avx2):
        heading(title, "Work", "Result")
        command = [sys.executable, "-m", "benchmarks.speed", "kernels"]
        subprocess.run(command, env=os.environ | environment, check=True)


PARTS = [
    faiss, iterations, fits, predictions, estimators, shapes, explanations, commands, comparisons,
    scaling, portability,
]  # fmt: skip


def main() -> None:
    known = {part.__name__: part for part in (*PARTS, kernels)}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of: {', '.join(known)}")
    parser.add_argument("--data", type=Path, help="a folder with splice.csv and mushroom.csv")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(known):
        parser.error(f"no part is called {', '.join(unknown)}")
    for part in [known[name] for name in arguments.parts] or PARTS:
        part(arguments.data)


if __name__ == "__main__":
    main()
