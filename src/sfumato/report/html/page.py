"""Findings as one HTML page, with no script and nothing to fetch."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import sfumato
from sfumato.analysis.admixture.sources import UNMIXED_PROPORTION
from sfumato.analysis.describe.description import SUGGESTED
from sfumato.analysis.explain import CLEAR_LEAD
from sfumato.analysis.formatting import percent
from sfumato.analysis.resampling.stability import FAIR, STABLE
from sfumato.analysis.suppression import LEAST_QUOTED
from sfumato.report.admixture import SourceFindings
from sfumato.report.colours import UNDECIDED, colour_of
from sfumato.report.findings import Findings, examine
from sfumato.report.html.admixture import admixture_content
from sfumato.report.html.charts import BAR_HEIGHT
from sfumato.report.html.common import Content
from sfumato.report.html.content import cluster_content
from sfumato.wording import counted

_TEMPLATES = {"clusters": "report.html", "admixture": "sources.html"}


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
        rows gave, and no figure of fewer than 10 rows, also not by subtraction. The map pools its
        dots, and the file's name, the notes on reading it and the settings are left out.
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
    options: dict[str, Any] = {"anonymous": anonymous, "source": source, "terms": terms}
    return render_html(examine(model, table, sample_weight, order_by=order_by, **options))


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
    return render_page(page_content(findings), findings.description.cluster_names)


def page_content(findings: Findings | SourceFindings) -> Content:
    """All that the page shows but the clusters' names, as plain data that JSON can hold."""
    if isinstance(findings, SourceFindings):
        return admixture_content(findings)
    return cluster_content(findings)


def render_page(content: Content, names: list[str] | None) -> str:
    """Lay out the result of `page_content`. Without `names`, the page shows suggested ones."""
    return _environment().get_template(_TEMPLATES[content["kind"]]).render(content, names=names)


@cache
def _environment() -> Any:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("sfumato.report.html"),
        bytecode_cache=_bytecode_cache(),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "colour": colour_of,
        "counted": counted,
        "percent": percent,
        "thousands": "{:,}".format,
    }
    environment.globals |= {
        "BAR_HEIGHT": BAR_HEIGHT,
        "CLEAR_LEAD": CLEAR_LEAD,
        "FAIR": FAIR,
        "LEAST_QUOTED": LEAST_QUOTED,
        "UNMIXED_PROPORTION": UNMIXED_PROPORTION,
        "STABLE": STABLE,
        "SUGGESTED": SUGGESTED,
        "UNDECIDED": UNDECIDED,
    }
    return environment


def _bytecode_cache() -> Any:
    """Compiling the templates takes longer than rendering a small report, so it is cached.

    Jinja keeps the cache in a temporary folder that only the user can read or write.
    """
    import jinja2

    class BytecodeCache(jinja2.FileSystemBytecodeCache):
        def dump_bytecode(self, bucket: Any) -> None:
            with suppress(OSError):  # a full disk
                super().dump_bytecode(bucket)

    with suppress(OSError, RuntimeError):  # no folder can be written
        return BytecodeCache(pattern=f"sfumato-{sfumato.__version__}-%s")
    return None
