"""The commands on input that is read in pieces: where the work runs, and results as a stream."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sfumato.arrays import Array
from sfumato.cli.arguments import RunArguments
from sfumato.cli.results import result_frame
from sfumato.cli.terminal import Progress
from sfumato.columns.description import Columns
from sfumato.columns.encoding import Unseen
from sfumato.columns.intake import encode
from sfumato.columns.partitioned import merge_unseen
from sfumato.engines.data import LocalData
from sfumato.engines.threads import running
from sfumato.estimators.partitioned import parts_of
from sfumato.estimators.warnings import UnseenLevelsWarning, warn
from sfumato.files.partitioned import require_dask
from sfumato.model import Model

_CONNECT_SECONDS = 10
_SAMPLE_CELLS, _SAMPLE_ROWS = 2**24, (1000, 100_000)


@contextmanager
def scheduler(run: RunArguments) -> Iterator[None]:
    """Run on the cluster that `--scheduler` names, or else on this process's threads."""
    require_dask()
    if run.device != "cpu":
        raise ValueError(f"Input in pieces runs on CPUs; leave out --device {run.device}.")
    with running(run.jobs):
        if run.scheduler is None:
            yield
            return
        with _connect(run.scheduler) as client, _explained_deaths():
            if not client.nthreads():
                raise ValueError(
                    f"The scheduler at {run.scheduler} has no workers. Start one with: "
                    f"dask worker {run.scheduler}"
                )
            yield


def _connect(address: str) -> Any:
    from distributed import Client

    try:
        return Client(address, timeout=_CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise ValueError(
            f"No Dask scheduler answers at --scheduler {address!r}. Give the address that "
            "`dask scheduler` prints, such as tcp://127.0.0.1:8786."
        ) from error


@contextmanager
def _explained_deaths() -> Iterator[None]:
    from distributed import KilledWorker

    try:
        yield
    except KilledWorker as error:
        raise ValueError(
            "Several workers died on the same piece of the input, most likely short of memory. "
            "Raise their --memory-limit, or save the files with smaller row groups."
        ) from error


def sample_size(n_columns: int) -> int:
    """Rows that stand for the whole table in `inspect` and the report."""
    return int(np.clip(_SAMPLE_CELLS // n_columns, *_SAMPLE_ROWS))


def first_rows(table: Any) -> pd.DataFrame:
    """The start of the first partition that has any rows."""
    heads = parts_of(table).apply(partial(pd.DataFrame.head, n=10_000))
    found = (heads.select([index]).gather()[0] for index in range(len(heads)))
    return next(head for head in found if len(head))


class _Piece(NamedTuple):
    results: pd.DataFrame
    unseen: Unseen
    sample: pd.DataFrame  # indexed by row within the piece


@dataclass
class Scoring:
    """Result frames in input order. Once they have been read, so are the counts and the sample."""

    model: Any
    table: Any
    ids: Sequence[str]
    show: Progress
    share_sampled: float = 0.0
    counts: Array = field(init=False)
    samples: list[pd.DataFrame] = field(default_factory=list)

    def __iter__(self) -> Iterator[pd.DataFrame]:
        model, parts = self.model, parts_of(self.table)
        score = partial(_score, model.columns_, model.model_, self.ids, self.share_sampled)
        self.counts = np.zeros(model.n_clusters_, np.int64)
        unseen: Unseen = {}
        for done, piece in enumerate(parts.apply(score, list(range(len(parts)))).stream(), 1):
            self.show("writing", done, len(parts))
            if piece is not None:
                self.samples.append(piece.sample.set_axis(piece.sample.index + self.counts.sum()))
                self.counts += np.bincount(piece.results["cluster"], minlength=len(self.counts))
                unseen = merge_unseen([unseen, piece.unseen])
                yield piece.results
        if unseen:
            warn(UnseenLevelsWarning(unseen))

    def sample(self) -> pd.DataFrame:
        """Rows from all partitions, indexed by their number in the whole input."""
        sample = pd.concat(self.samples)
        sample.index = (sample.index + 1).rename("Row")
        sample.attrs.update(self.table.attrs)
        return sample


def _score(
    schema: Columns, model: Model, ids: Sequence[str], share: float, table: pd.DataFrame, seed: int
) -> _Piece | None:
    if not len(table):
        return None
    matrix, unseen = encode(schema, table)
    results = result_frame(model, LocalData.of(matrix), table, ids)
    drawn = np.flatnonzero(np.random.default_rng(seed).random(len(table)) < share)
    return _Piece(results, unseen, table.take(drawn).set_axis(drawn))
