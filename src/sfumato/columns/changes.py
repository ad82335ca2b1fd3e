"""What the rules did to a table's cells, in sentences."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence

from sfumato.columns.column import Change
from sfumato.wording import counted, listed, spelled


def summarised(changes: Mapping[Hashable, Sequence[Change]]) -> list[str]:
    """A sentence for each decision, first those that changed the most cells."""
    cells: dict[tuple[str, str], dict[Hashable, int]] = defaultdict(dict)
    for name, own in changes.items():
        for change in own:
            cells[change.what, change.overrule][name] = change.n_cells
    ranked = sorted(cells.items(), key=lambda item: -sum(item[1].values()))
    return [
        f"{what[0].upper()}{what[1:]}: {counted(sum(by_name.values()), 'cell')} in "
        f"{_some_names(list(by_name))}. {spelled(overrule)} overrules that."
        for (what, overrule), by_name in ranked
    ]


def _some_names(names: list[Hashable]) -> str:
    """The long names of one question's columns would look alike when cut short."""
    return listed(names, 2 if len(str(names[0])) <= 30 else 1)
