"""In a table with genes or markers down the side: which columns are no samples."""

import re
from collections.abc import Mapping
from itertools import takewhile

import numpy as np
import pandas as pd

from sfumato.columns.text.marks import MISSING_MARKS, is_quantity

Cells = Mapping[str, list[str]]  # some of each column

# As featureCounts, RSEM, Salmon, HapMap, DArT, PLINK, bcftools and genetic maps head them.
_ANNOTATION = re.compile(
    r"chr(om(osome)?)?|(phys(ical)?|genetic|map|snp)?(pos(ition)?|bp|cm)|strand|alleles?"
    r"|(gene|transcript|tx|exonic)?(eff(ective)?)?len(gth)?|(chrom|gene|tx)(start|end)(bp)?|qual"
    r"|entrez(gene)?(id)?|gccontent|maf|callrate|assembly|center|(prot|assay|panel)lsid|qccode"
)
_SPAN = {"start", "end"}, {"start", "stop"}
_MOST_LEADING = 20
_MOST_CALLS, _LEAST_ROWS = 20, 20
_ALIKE, _UNLIKE = 0.7, 0.35  # rank correlations


def side_columns(cells: Cells, has_header: bool) -> list[str]:
    """The column that names the variables, and then those that describe them."""
    texts = [name for name, own in cells.items() if _is_text(own)]
    known = _known_by_name(list(cells), texts) if has_header else []
    others = {name for name, own in cells.items() if not set(own) <= MISSING_MARKS} - {*known}
    is_numeric = len(others.intersection(texts)) <= len(others) / 2
    labels = _among_numbers(cells, texts, has_header) if is_numeric else [next(iter(cells))]
    if not has_header:
        return labels
    found = list(dict.fromkeys([*labels, *_leading(cells, {*labels, *known}), *known]))
    # The names may follow the chromosome. A stable sort keeps text before serial numbers.
    return sorted(found, key=lambda name: (_mostly_repeats(cells[name]), name in known))


def _is_text(cells: list[str]) -> bool:
    distinct = set(cells)
    return not (distinct <= MISSING_MARKS or any(map(is_quantity, distinct)))


def _mostly_repeats(cells: list[str]) -> bool:
    return 4 * len(set(cells)) < len(cells)


def _among_numbers(cells: Cells, texts: list[str], has_header: bool) -> list[str]:
    """The columns of text wherever they stand, and a first column of serial numbers."""
    first, own = next(iter(cells.items()))
    if not all(is_quantity(cell) or cell in MISSING_MARKS for cell in own):
        return list(dict.fromkeys([first, *texts]))
    are_serial = has_header and all(map(str.isdecimal, own)) and len(set(own)) == len(own)
    return [*texts, first] if are_serial and (not texts or texts[0] == list(cells)[1]) else texts


def _known_by_name(names: list[str], texts: list[str]) -> list[str]:
    """A digit tells a sample, such as Pos1, but bcftools numbers all columns."""
    words = [re.sub(r"\[\d+\]|[\W_]", "", name.lower()) for name in names[:_MOST_LEADING]]
    span = {at + one for at in range(len(words)) if {*words[at:][:2]} in _SPAN for one in (0, 1)}

    def is_known(at: int, word: str) -> bool:
        if word in ("ref", "alt"):  # in numbers, a reference sample
            return names[at] in texts
        is_control = word == "pos" and "neg" in words
        return at in span or (bool(_ANNOTATION.fullmatch(word)) and not is_control)

    return [names[at] for at, word in enumerate(words) if is_known(at, word)]


def _leading(cells: Cells, found: set[str]) -> list[str]:
    """The unnumbered ones within a leading block, and those after it with no genotype calls."""
    names = list(cells)
    last = max((at for at, name in enumerate(names) if name in found), default=-1)
    if last >= min(_MOST_LEADING, len(names) / 2):
        return []
    later = names[max(len(names) // 2, len(names) - _MOST_LEADING) :]
    calls = {cell for name in later for cell in cells[name]} - MISSING_MARKS

    def holds_no_calls(name: str) -> bool:
        filled = [cell for cell in cells[name] if cell not in MISSING_MARKS]
        return len(filled) >= _LEAST_ROWS and sum(c in calls for c in filled) < len(filled) / 10

    others = takewhile(holds_no_calls, names[last + 1 :]) if len(calls) <= _MOST_CALLS else ()
    return [*(name for name in names[: last + 1] if not re.search(r"\d", name)), *others]


def odd_first_sample(samples: Cells) -> str | None:
    """The first column, if the next ones rise and fall together and it does not."""
    some = pd.DataFrame({name: samples[name] for name in list(samples)[:6]})
    if len(some) < _LEAST_ROWS or some.shape[1] < 4:
        return None
    alike = some.apply(pd.to_numeric, errors="coerce").corr("spearman").to_numpy()
    is_odd = np.median(alike[0, 1:]) < _UNLIKE and np.median(np.diag(alike, 1)[1:]) > _ALIKE
    return str(some.columns[0]) if is_odd else None
