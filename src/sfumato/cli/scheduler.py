"""Connecting to the Dask cluster that `--scheduler` names."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sfumato.files.partitioned import require_dask

_CONNECT_SECONDS = 10


@contextmanager
def connected(address: str | None) -> Iterator[None]:
    """Within, work on partitions goes to the cluster at `address`, if there is one."""
    if address is None:
        yield
        return
    require_dask()
    from distributed import KilledWorker

    with _connect(address) as client:
        if not client.nthreads():
            raise ValueError(
                f"The scheduler at {address} has no workers. Start one with: dask worker {address}"
            )
        try:
            yield
        except KilledWorker as error:
            raise ValueError(
                "Several workers died on the same piece of the input, most likely short of memory. "
                "Raise their --memory-limit, or save the files with smaller row groups."
            ) from error


def _connect(address: str) -> Any:
    from distributed import Client

    try:
        return Client(address, timeout=_CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise ValueError(
            f"No Dask scheduler answers at --scheduler {address!r}. Give the address that "
            "`dask scheduler` prints, such as tcp://127.0.0.1:8786."
        ) from error
