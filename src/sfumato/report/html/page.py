"""Findings as one HTML page, with no script and nothing to fetch."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

import sfumato
from sfumato.analysis import formatting
from sfumato.analysis.admixture.sources import PURE
from sfumato.analysis.describe.traits import by_question
from sfumato.analysis.explain import CLEAR_LEAD, usual_text
from sfumato.analysis.profiles import LEAST_QUOTED
from sfumato.analysis.resampling.stability import FAIR, STABLE
from sfumato.report import settings, solutions
from sfumato.report.admixture import SourceFindings, source_headline
from sfumato.report.colours import UNDECIDED, colour_of
from sfumato.report.findings import Findings, examine
from sfumato.report.html import exhibits
from sfumato.report.html.exhibits import HEIGHT, bar_paths
from sfumato.report.html.names import hint_slot, name_slot
from sfumato.report.verdicts import answers, headline
from sfumato.wording import counted


def html_report(
    model: Any,
    table: Any,
    sample_weight: Any = None,
    *,
    anonymous: bool = False,
    source: str | None = None,
    terms: Sequence[Hashable] | None = None,
    order_by: Any = None,
) -> str:
    """The report on a fitted clusterer and a table, as self-contained HTML.

    Parameters
    ----------
    model : fitted clusterer or Comparison
        Any of sfumato's, or what `compare` found in this table.
    table : DataFrame, array, sparse matrix or Dask collection
        The rows to report on. One that is read in partitions is sampled.
    sample_weight : array-like of shape (n_rows,), or a column's name, default=None
        How much each row counts. None takes the model's weight column, if the table has it.
    anonymous : bool, default=False
        A page for passing on, which names and quotes no row. It shows no answer that fewer than 10
        rows gave, and no figure of fewer than 10 rows; the map pools its dots; and the file's name,
        the notes on reading it and the settings are left out.
    source : str, default=None
        What the page calls the data. None takes the name of the file that was read.
    terms : sequence of shape (n_columns,), default=None
        A name for each column, such as a vectorizer's `get_feature_names_out()`.
    order_by : column name, labels of shape (n_rows,) or DataFrame, default=None
        For an `Admixture`: the groups, such as populations, by which its bars are ordered. A frame
        has the rows' IDs and then their labels. None takes the most telling described column.

    Returns
    -------
    page : str
        Write it as UTF-8.

    Examples
    --------
    >>> import sfumato
    >>> table, _ = sfumato.datasets.make_survey()
    >>> model = sfumato.WeightedKernelFCM(4, random_state=0).fit(table)
    >>> "spring survey" in sfumato.html_report(model, table, source="spring survey")
    True
    """
    about: dict[str, Any] = {"anonymous": anonymous, "source": source, "terms": terms}
    return render_html(examine(model, table, sample_weight, order_by=order_by, **about))


def render_html(findings: Findings | SourceFindings) -> str:
    """The page that `html_report` gives, from findings that are at hand.

    Parameters
    ----------
    findings : Findings
        From `examine`.

    Returns
    -------
    page : str

    Examples
    --------
    >>> import sfumato.report
    >>> table, _ = sfumato.datasets.make_survey()
    >>> model = sfumato.WeightedKernelFCM(4, random_state=0).fit(table)
    >>> page = sfumato.report.render_html(sfumato.report.examine(model, table))
    >>> page == sfumato.html_report(model, table)
    True
    """
    if isinstance(findings, SourceFindings):
        largest = findings.description.sizes["share"].nlargest(exhibits.MOST_CARDS)
        return _template("sources.html").render(
            headline=source_headline(findings), shown=sorted(largest.index), **_on_any(findings)
        )
    description = findings.description
    compared = exhibits.largest(description, exhibits.MOST_COMPARED)
    carded = exhibits.largest(description, exhibits.MOST_CARDS)
    return _template("report.html").render(
        headline=headline(findings),
        clusters=list(description.sizes.join(findings.stability).itertuples()),
        listed=exhibits.largest(description, exhibits.MOST_LISTED),
        carded=carded,
        compared=compared,
        compared_traits=exhibits.compared_traits(description, compared),
        compared_others=exhibits.compared_traits(description, compared, used=False),
        described=exhibits.described_columns(description),
        ranking=exhibits.column_ranking(description),
        map=exhibits.map_of(findings.layout, carded) if len(findings.layout.points) else None,
        bands=solutions.bands_of(findings.lineage) if findings.lineage else [],
        between_examples=exhibits.between_examples(findings),
        unusual_examples=exhibits.unusual_examples(findings),
        **_on_any(findings),
    )


def _on_any(findings: Any) -> dict[str, Any]:
    """What the page on clusters and that on sources share."""
    return {
        "findings": findings,
        "description": findings.description,
        "answers": answers(findings),
        "name": partial(name_slot, findings.description),
        "naming_hint": hint_slot(findings.n_clusters, findings.description.cluster_names),
        "left_out": exhibits.left_out_by_reason(findings),
        "notes": findings.reading.all_notes() if findings.reading else [],
        "constructor": None if findings.anonymous else settings.constructor(findings.model),
        "weighted_fit": settings.weighted_fit(findings.model),
        "values_used": settings.values_used(findings.model),
        "versions": settings.versions(),
    }


def _compiled_templates() -> Any:
    """Compiling them takes longer than drawing a small report. The folder is the user's own."""
    import jinja2

    class Cache(jinja2.FileSystemBytecodeCache):
        def dump_bytecode(self, bucket: Any) -> None:
            with suppress(OSError):  # a full disk
                super().dump_bytecode(bucket)

    with suppress(OSError, RuntimeError):  # no folder can be written
        return Cache(pattern=f"sfumato-{sfumato.__version__}-%s")
    return None


@cache
def _template(name: str) -> Any:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("sfumato.report.html"),
        bytecode_cache=_compiled_templates(),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "percent": formatting.percent,
        "small_percent": lambda share: f"{formatting.number(100 * share, digits=2)}%",
        "figure": formatting.figure,
        "short": formatting.shortened,
        "printable": formatting.printable,
        "cell": formatting.cell_text,
        "column": formatting.column_text,
        "by_question": by_question,
        "have_gaps": exhibits.have_gaps,
        "heat": exhibits.heat_cells,
        "usual": usual_text,
        "colour": colour_of,
        "bar_paths": bar_paths,
        "term_share": lambda share: f"{100 * share:.2f}%",
        "counted": counted,
        "thousands": "{:,}".format,
        "length_of_bar": lambda share: f"{100 * min(max(share, 0), 1):.1f}%",
    }
    constants = {"STABLE": STABLE, "FAIR": FAIR, "CLEAR_LEAD": CLEAR_LEAD}
    environment.globals |= {
        "MOST_SPLITS": exhibits.MOST_SPLITS,
        "MOST_LISTED": exhibits.MOST_LISTED,
        "LEAST_QUOTED": LEAST_QUOTED,
        "PURE": PURE,
        "BAR_HEIGHT": HEIGHT,
    }
    environment.globals["why_chosen"] = solutions.why_chosen
    environment.globals |= {
        "name_parts": formatting.name_parts,
        "UNDECIDED": UNDECIDED,
        **constants,
    }
    return environment.get_template(name)
