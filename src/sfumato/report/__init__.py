"""What is written about a fit: the HTML report, its verdict, and the Excel workbooks."""

from sfumato.report.findings import Findings, examine
from sfumato.report.html.page import html_report, render_html
from sfumato.report.verdicts import verdict

__all__ = ["Findings", "examine", "html_report", "render_html", "verdict"]
