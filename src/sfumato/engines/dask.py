"""Partitions as Dask tasks, on a `distributed` cluster or on Dask's threads in this process."""

import ctypes
import operator
import os
import pickle
import platform
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache
from itertools import compress, islice
from typing import Any
from uuid import uuid4

import cloudpickle
import dask
from dask.base import get_scheduler
from dask.optimization import cull
from dask.task_spec import DataNode, List, Task, TaskRef

from sfumato.arrays import Array, spans
from sfumato.engines.data import Statistics
from sfumato.engines.partitions import FAN_IN, LOCAL_ROOM, InMemory, SpillStore
from sfumato.engines.threads import n_threads, running

# A function is copied into each task up to this total size. Beyond it, each worker fetches it once.
_INLINE_BYTES = 2**21
_SHARE_OF_WORKER_MEMORY = 1 / 4
_POLL_SECONDS, _MAX_STALLS = 5.0, 12
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
_UNORDERED_STEPS = "zpartd-", "shuffle-transfer-", "hash-join-transfer-"

Graph = dict[Any, Any]


@dataclass(frozen=True)
class DaskParts:
    """`Parts` on Dask. Successive steps are fused, so a pass is one task for each partition."""

    graph: Graph
    expressions: list[Any]

    @classmethod
    def of(cls, collection: Any) -> "DaskParts":
        """The partitions of a frame, or the chunks of an array that is split by rows alone."""
        if hasattr(collection, "simplify"):
            # Unused columns are not read, but small partitions are not joined either, so that
            # results line up with the frame.
            blocks = collection.simplify().to_delayed(optimize_graph=False)
        else:
            blocks = collection.to_delayed().ravel()
        return cls(dict(blocks[0].dask), [TaskRef(block.key) for block in blocks])

    @classmethod
    def of_values(cls, values: list[Any]) -> "DaskParts":
        return cls({}, [DataNode(None, value) for value in values])

    def __len__(self) -> int:
        return len(self.expressions)

    @property
    def is_shuffled(self) -> bool:
        """Whether the graph has a shuffle, after which the order of rows is not reproducible."""
        names = (key if isinstance(key, str) else str(key[0]) for key in self.graph)
        return any(name.startswith(_UNORDERED_STEPS) for name in names)

    def apply(self, function: Callable[..., Any], *others: Any) -> "DaskParts":
        graph = dict(self.graph)
        payload: Any = function
        if _client() is not None:
            # As bytes, the scheduler need not unpack it and no task can alter another's copy.
            payload = cloudpickle.dumps(function)
            if len(payload) * len(self) > _INLINE_BYTES:
                key = _name("function")
                graph[key], payload = DataNode(key, payload), TaskRef(key)
        columns = [self.expressions]
        for other in others:
            if isinstance(other, list):
                columns.append([DataNode(None, item) for item in other])
            else:
                graph |= other.graph
                columns.append(other.expressions)
        return DaskParts(
            graph, [Task(None, _run, payload, *row) for row in zip(*columns, strict=True)]
        )

    def select(self, partitions: Sequence[int]) -> "DaskParts":
        return replace(self, expressions=[self.expressions[index] for index in partitions])

    def _tasks(self, step: str, wrap: Callable[[Any], Any]) -> tuple[Graph, list[Any]]:
        """A graph that computes `wrap(value)` for each partition, and the keys of those tasks."""
        name = _name(step)
        keys = [(name, index) for index in range(len(self))]
        tasks = {k: Task(k, wrap, value) for k, value in zip(keys, self.expressions, strict=True)}
        return self.graph | tasks, keys

    def keep(self) -> "DaskParts":
        if (client := _client()) is not None:
            # The scheduler remembers how each was made, and makes it again if its worker dies.
            graph, keys = self._tasks("keep", InMemory)
            futures = _submit(client, graph, keys)
            loads = [Task(None, operator.call, TaskRef(key)) for key in keys]
            return DaskParts(dict(zip(keys, futures, strict=True)), loads)
        store = SpillStore(dask.config.get("temporary-directory", None))
        loaders = _compute(*self._tasks("keep", store.put))
        pairs = zip(loaders, self.expressions, strict=True)
        loads = [
            Task(None, operator.call, load) if load else recompute for load, recompute in pairs
        ]
        return DaskParts({} if all(loaders) else self.graph, loads)

    def room(self) -> int:
        if (client := _client()) is None:
            return LOCAL_ROOM
        limits = [worker["memory_limit"] or LOCAL_ROOM for worker in _workers(client)]
        return int(_SHARE_OF_WORKER_MEMORY * sum(limits))

    def gather(self) -> list[Any]:
        return list(_compute(*self._tasks("gather", _identity)))

    def reduce(self, combine: Callable[[list[Any]], Any]) -> Any:
        graph, keys = self._tasks("pass", _identity)
        while len(keys) > FAN_IN:
            name, groups = _name("combine"), [keys[group] for group in spans(len(keys), FAN_IN)]
            keys = [(name, index) for index in range(len(groups))]
            for key, group in zip(keys, groups, strict=True):
                graph[key] = Task(key, combine, List(*map(TaskRef, group)))
        return combine(list(_compute(graph, keys)))

    def stream(self) -> Iterator[Any]:
        graph, keys = self._tasks("stream", _identity)
        if (client := _client()) is not None:
            lead = 2 * sum(worker["nthreads"] for worker in _workers(client))
            for started in _prefetch((_submit(client, graph, [key]) for key in keys), lead):
                yield from _results(client, started)
            return
        with ThreadPoolExecutor(n_threads()) as pool:
            futures = (pool.submit(dask.get, cull(graph, key)[0], key) for key in keys)
            for future in _prefetch(futures, n_threads() - 1):
                yield future.result()

    def join(self, sizes: Array, examples: Statistics) -> Statistics:
        """The concatenated arrays, as lazy Dask arrays."""
        import dask.array as da

        graph, keys = self._tasks("rows", _identity)
        arrays = []
        for field, example in enumerate(examples):
            name, row_shape = _name("result"), example.shape[1:]
            blocks = [(name, index, *(0 for _ in row_shape)) for index in range(len(sizes))]
            tasks: Graph = {block: DataNode(block, example) for block in blocks}
            for block, key in zip(compress(blocks, sizes), keys, strict=True):
                tasks[block] = Task(block, operator.getitem, TaskRef(key), field)
            chunks = (tuple(sizes.tolist()), *((length,) for length in row_shape))
            arrays.append(da.Array(graph | tasks, name, chunks, meta=example))
        return tuple(arrays)


def _client() -> Any:
    """The `distributed` client that Dask would use now, if any."""
    return getattr(get_scheduler(), "__self__", None)


def _name(step: str) -> str:
    return f"sfumato-{step}-{uuid4().hex}"


def _prefetch(futures: Iterator[Any], lead: int) -> Iterator[Any]:
    """Yield the futures in order, keeping `lead` more started while the caller handles one."""
    started = deque(islice(futures, lead))
    for future in futures:
        started.append(future)
        yield started.popleft()
    while started:
        yield started.popleft()


def _workers(client: Any) -> list[dict[str, Any]]:
    return list(client.scheduler_info(n_workers=-1)["workers"].values())


def _submit(client: Any, graph: Graph, keys: list[Any]) -> list[Any]:
    with warnings.catch_warnings():
        # The warning advises scattering the prototypes, but they would then die with a worker.
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.get(cull(graph, keys)[0], keys, sync=False)


def _results(client: Any, futures: list[Any]) -> list[Any]:
    """Wait for the futures' results.

    Dask pauses a worker that is short of memory. If all stay paused, raise instead of hanging.
    """
    from distributed import wait

    n_stalls = 0
    for future in futures:
        while not future.done():
            try:
                wait(future, timeout=_POLL_SECONDS)
            except TimeoutError:
                statuses = {worker["status"] for worker in _workers(client)}
                n_stalls = n_stalls + 1 if statuses == {"paused"} else 0
            if n_stalls > _MAX_STALLS:
                raise ValueError(
                    "Every Dask worker has paused for lack of memory. Raise their memory limit, "
                    "or use smaller partitions."
                )
        if future.status == "error":
            future.result()  # raises without waiting for the others
    return client.gather(futures)


def _compute(graph: Graph, keys: list[Any]) -> Any:
    if (client := _client()) is not None:
        return _results(client, _submit(client, graph, keys))
    graph, _ = cull(graph, keys)
    if get_scheduler() is dask.get:
        return dask.get(graph, keys)
    return dask.threaded.get(graph, keys, num_workers=n_threads())


def _run(function: Any, *arguments: Any) -> Any:
    if isinstance(function, bytes):
        _reuse_scratch_memory()
        function = pickle.loads(function)
    with running(1):  # Dask has a task on every core already
        return function(*arguments)


@cache
def _reuse_scratch_memory() -> None:
    """Raise glibc's trim threshold on a worker.

    Dask makes glibc return freed memory to the system at once. Each chunk's temporary arrays then
    cause new page faults, which doubles the time of a pass.
    """
    if "MALLOC_TRIM_THRESHOLD_" in os.environ and platform.libc_ver()[0] == "glibc":
        for option, n_bytes in (_M_TRIM_THRESHOLD, 2**24), (_M_MMAP_THRESHOLD, 2**22):
            ctypes.CDLL(None).mallopt(option, n_bytes)


def _identity(value: Any) -> Any:
    return value
