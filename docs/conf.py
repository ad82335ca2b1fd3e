"""Sphinx's settings for `make docs`. The site's first page is the README."""

import shutil
from pathlib import Path

import sfumato

project = "sfumato"
release = sfumato.__version__
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs/**.md"]
extensions = ["myst_parser"]
myst_heading_anchors = 3
smartquotes = False  # they would turn --option into a dash
html_theme = "furo"
html_title = "sfumato"
html_copy_source = False
html_show_copyright = False

# The side bar. Sphinx warns of a page that is not listed, and a warning fails the build.
CONTENTS = {
    "Guides": "tutorial guides/latent-classes guides/customers guides/large-data coming-from",
    "Steering": "codebook adjusting steering",
    "How it works": "default methods estimates glossary",
    "Reference": "cli results api files columns surveys text-and-cells genotypes large-data "
    "model-file",
    "Measurements": "quality speed paper",
    "The project": "../CHANGELOG ../CONTRIBUTING architecture",
}


def add_contents(app, name, source):
    """The README stays plain Markdown, so its table of contents is added here."""
    if name == root_doc:
        for caption, pages in CONTENTS.items():
            paths = "\n".join(f"docs/{page}" for page in pages.split())
            source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n{paths}\n```\n"


def add_index(app, error):
    if error is None:
        shutil.copy(Path(app.outdir, "README.html"), Path(app.outdir, "index.html"))


def setup(app):
    app.connect("source-read", add_contents)
    app.connect("build-finished", add_index)
