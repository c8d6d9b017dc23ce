"""Sphinx's settings for `make docs`. The sources are the README, the changelog and this folder."""

import re

from sphinx.application import Sphinx

from jaxgd import __version__

project, release = "jaxgd", __version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md", "docs/*.rst"]

default_role = "literal"  # so that `code` reads as in Markdown
napoleon_use_param = False  # which would repeat a description that several arguments share
autodoc_typehints = "none"
autodoc_member_order = "bysource"
toc_object_entries_show_parents = "hide"
myst_heading_anchors = 3
myst_enable_extensions = ["html_image"]
smartquotes = False  # quoted words are values to type

html_theme = "furo"
html_title = f"jaxgd {release}"
html_copy_source = False
html_show_copyright = False


def add_contents(app: Sphinx, name: str, source: list[str]) -> None:
    """The sidebar follows the README's tables of pages, so that there is one list of them."""
    if name != root_doc:
        return
    for section in source[0].partition("\n## Manual\n")[2].split("\n### ")[1:]:
        caption, *lines = section.splitlines()
        rows = "\n".join(line for line in lines if line.startswith("|"))
        pages = "\n".join(re.findall(r"\]\(([\w/-]+)\.(?:md|rst)\)", rows))
        source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{pages}\n```\n"


def setup(app: Sphinx) -> None:
    app.connect("source-read", add_contents)
