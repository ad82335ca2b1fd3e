"""One self-contained HTML page about a fit, and its verdict in a few sentences."""

from sfumato.report.findings import Findings, examine
from sfumato.report.judgement import verdict
from sfumato.report.page import html_report, render_html

__all__ = ["Findings", "examine", "html_report", "render_html", "verdict"]
