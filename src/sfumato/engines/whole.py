"""Rows as whole partitions, for a method that carries a state for each row from pass to pass."""

from functools import partial

from sfumato.engines.data import Data, LocalData, through
from sfumato.engines.one_part import OnePart
from sfumato.engines.partitions import PartitionedData, Parts


def whole_parts(data: Data) -> Parts:
    """One matrix for each partition that has rows. Rows in memory are one."""
    assert isinstance(data, LocalData | PartitionedData)
    parts = OnePart(data.source) if isinstance(data, LocalData) else data.source
    return parts.apply(partial(through, data.maps))
