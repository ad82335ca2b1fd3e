"""What the user is told of how a table was read: notes, and the changes that rules made."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from sfumato.wording import counted, listed, spelled


class Note(NamedTuple):
    """A sentence that may quote cells. They are kept apart, so that a report can hide them."""

    template: str  # with {0}, {1} for the `quotes`, and {cells} for `n_cells`
    quotes: Sequence[tuple[Sequence[str], int]] = ()  # some cells, and how many more there are
    n_cells: int | None = None  # None where they were not counted

    @classmethod
    def quoting(
        cls, template: str, *lists: Sequence[Any], most: int = 3, n_cells: int | None = None
    ) -> "Note":
        """A note that quotes the first `most` cells of each list."""
        quotes = [(list(map(str, cells[:most])), max(len(cells) - most, 0)) for cells in lists]
        return cls(template, quotes, n_cells)

    def text(self, hide: Callable[[str], bool] | None = None) -> str:
        """The sentence, with an ellipsis for each quoted cell for which `hide` is true."""
        if not self.quotes:
            return self.template
        lists = [
            listed(["…" if hide and hide(cell) else cell for cell in cells], len(cells))
            + f" and {n_more:,} more" * bool(n_more)
            for cells, n_more in self.quotes
        ]
        n_cells = "some cells" if self.n_cells is None else counted(self.n_cells, "cell")
        return self.template.format(*lists, cells=n_cells)

    def prefixed(self, prefix: str) -> "Note":
        escaped = prefix.replace("{", "{{").replace("}", "}}") if self.quotes else prefix
        return self._replace(template=escaped + self.template)


def restore_notes(lists: Iterable[Sequence[Any]]) -> tuple[Note, ...]:
    """Notes from the lists that JSON made of them."""
    return tuple(Note(*values) for values in lists)


class Change(NamedTuple):
    """What a rule did to the cells of one column."""

    what: str  # without the column's name, so that equal changes can be told together
    n_cells: int
    overrule: str = "keep"  # the option that prevents it

    def is_about(self, mark: str) -> bool:
        """Whether it is the change that made this answer missing."""
        return self.what.startswith((f"{mark} ", f"{mark!r} "))


def summarise_changes(changes: Mapping[Hashable, Sequence[Change]], most: int = 0) -> list[str]:
    """A sentence for each kind of change, first those that touched the most cells.

    Each names the `most` first columns, or by default what fits a line.
    """
    cells: dict[tuple[str, str], Counter[Hashable]] = defaultdict(Counter)
    for name, column_changes in changes.items():
        for change in column_changes:
            cells[change.what, change.overrule][name] += change.n_cells
    ranked = sorted(cells.items(), key=lambda item: -sum(item[1].values()))
    return [
        f"{what[0].upper()}{what[1:]}: {counted(sum(by_name.values()), 'cell')} in "
        f"{_first_names(list(by_name), most)}. {spelled(overrule)} overrules that."
        for (what, overrule), by_name in ranked
    ]


def _first_names(names: list[Hashable], most: int) -> str:
    """One name if they are long, since those of one question's columns look alike when cut."""
    return listed(names, most or (2 if len(str(names[0])) <= 30 else 1))
