"""The paper's claims, each measured, plotted and judged."""
