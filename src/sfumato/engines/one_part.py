"""A table that is in memory already, as the only partition."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from sfumato.arrays import Array


@dataclass(frozen=True)
class OnePart:
    """`Parts` that do each step at once, and leave the threads to the step itself."""

    value: Any

    def __len__(self) -> int:
        return 1

    def apply(self, function: Callable[..., Any], *others: Any) -> "OnePart":
        items = (other[0] if isinstance(other, list) else other.value for other in others)
        return OnePart(function(self.value, *items))

    def select(self, partitions: Sequence[int]) -> "OnePart":
        return self

    def keep(self) -> "OnePart":
        return self

    def room(self) -> int:
        return 0

    def gather(self) -> list[Any]:
        return [self.value]

    def reduce(self, combine: Callable[[list[Any]], Any]) -> Any:
        return self.value

    def stream(self) -> Iterator[Any]:
        yield self.value

    def join(self, sizes: Array, examples: tuple[Any, ...]) -> Any:
        return self.value
