"""The alluvial chart, under the name that the tests of `compare` import."""

from sfumato.report.html.charts import alluvial_bars as bands_of

__all__ = ["bands_of"]
