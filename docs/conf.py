"""Sphinx's settings for `make docs`. The sources are the README, the changelog and this folder."""

import re
import shutil
from pathlib import Path

from sphinx.application import Sphinx

from jaxgd import __version__

project, release = "jaxgd", __version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md", "docs/*.rst", "docs/api/*.rst"]

default_role = "literal"  # so that `code` reads as in Markdown
napoleon_use_param = False  # which would repeat a description that several arguments share
autodoc_typehints = "none"
autodoc_member_order = "bysource"
toc_object_entries_show_parents = "hide"
myst_heading_anchors = 3
myst_enable_extensions = ["html_image"]
smartquotes_action = "D"  # dashes only, since quoted words are values to type

html_theme = "furo"
html_title = f"jaxgd {release}"
html_static_path = ["reference.css"]
html_css_files = ["reference.css"]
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


def mark_sections(app: Sphinx, what: str, name: str, item: object, options: object, lines: list[str]) -> None:
    """Gives the example a heading, and keeps Napoleon from taking what precedes a colon in Returns for a type."""
    lines[:] = [":returns:" if line == "Returns:" else line for line in lines]
    examples = [number for number, line in enumerate(lines) if line.startswith(">>>")]
    if examples:
        lines[examples[0] : examples[0]] = [".. rubric:: Example", ""]


def link_names(app: Sphinx, what: str, name: str, item: object, options: object, lines: list[str]) -> None:
    """Makes each `name` that is not an argument a link. One that the reference lacks stays plain code."""
    arguments = re.findall(r"^    (\w+):", "\n".join(lines), re.MULTILINE)

    def linked(code: re.Match[str]) -> str:
        return f":obj:{code[0]}" if code[1].isidentifier() and code[1] not in arguments else code[0]

    lines[:] = [re.sub(r"`([^`]+)`", linked, line) for line in lines]


def setup(app: Sphinx) -> None:
    # autosummary writes a page there for each function, and would keep those of functions that are gone.
    shutil.rmtree(Path(app.confdir, "api"), ignore_errors=True)
    app.connect("source-read", add_contents)
    for edit in (mark_sections, link_names):
        app.connect("autodoc-process-docstring", edit, priority=400)  # before Napoleon
