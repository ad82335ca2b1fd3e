"""Run one piece of work in a process of its own, and print results as Markdown tables."""

import multiprocessing
import resource
import sys
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

from sklearn.metrics import adjusted_rand_score

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["benchmarks.speed.work", "sfumato.estimators.weighted"])
_LONG_ENOUGH, _MOST_REPEATS = 1.5, 5


class Result(NamedTuple):
    seconds: float
    peak_mb: float  # of the whole process: Python, the libraries and the input included
    ari: float | None = None

    def __str__(self) -> str:
        quality = "" if self.ari is None else f", ARI {self.ari:.3f}"
        return f"{duration(self.seconds)}, {self.peak_mb:,.0f} MB{quality}"


def duration(seconds: float) -> str:
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    """The best time of up to five calls, and the last result. Slow calls are made once."""
    times: list[float] = []
    while sum(times) < _LONG_ENOUGH and len(times) < _MOST_REPEATS:
        result = None  # or two results would count towards the peak
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return min(times), result


def scored(call: Callable[[], Any], labels: Any) -> tuple[float, float]:
    """The time of a call that labels the rows, and the adjusted Rand index of its labels."""
    seconds, found = timed(call)
    return seconds, adjusted_rand_score(labels, found)


def _run(work: Callable[..., Any], arguments: tuple) -> Result:
    warnings.simplefilter("ignore")
    found = work(*arguments)
    seconds, ari = found if isinstance(found, tuple) else (found, None)
    unit = 1 if sys.platform == "darwin" else 1024
    return Result(seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6, ari)


def isolated(work: Callable[..., Any], *arguments: Any) -> Result:
    """`work` returns its seconds, or those and an adjusted Rand index."""
    with ProcessPoolExecutor(1, _CONTEXT) as process:
        return process.submit(_run, work, arguments).result()


def heading(title: str, *columns: str) -> None:
    print(f"\n### {title}\n")
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells: Any) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def speedup(ours: Result, peer: Result) -> str:
    ratio = peer.seconds / ours.seconds
    return f"{ratio:.1f}x" if ratio < 100 else f"{ratio:,.0f}x"
