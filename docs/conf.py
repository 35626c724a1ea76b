"""Sphinx's settings. The source folder is the repository, so that links work in both places."""

import os
from pathlib import Path

import distroc

project, release = "distroc", distroc.__version__
root_doc = "docs/index"
include_patterns = ["docs/**.md", "docs/**.rst", "notebooks/*.ipynb"]
include_patterns += ["CHANGELOG.md", "CONTRIBUTING.md"]
exclude_patterns = [".*", "docs/templates", "site"]
extensions = ["myst_nb", "numpydoc", "sphinx.ext.autodoc", "sphinx.ext.autosummary"]
templates_path = [str(Path(__file__).with_name("templates"))]

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
nb_execution_mode = "force"
nb_execution_raise_on_error = True
nb_execution_timeout = 900
nb_merge_streams = True

# The notebooks that read public data are shown without outputs where it is absent.
_root = Path(__file__).resolve().parents[1]
if not Path(os.environ.get("DISTROC_DATA", _root.parent / "shared" / "data")).is_dir():
    nb_execution_excludepatterns = [
        path.name
        for path in _root.glob("notebooks/*.ipynb")
        if b"DISTROC_DATA" in path.read_bytes()
    ]

default_role = "py:obj"
autodoc_member_order = "bysource"
autodoc_typehints = "none"  # the docstrings give the types in words
numpydoc_show_class_members = False
toc_object_entries_show_parents = "hide"

html_theme = "pydata_sphinx_theme"
html_title = f"distroc {release}"
html_extra_path = ["templates/index.html"]
html_show_copyright = html_show_sourcelink = False
html_theme_options = {"header_links_before_dropdown": 7, "navbar_align": "left"}
html_sidebars = {"docs/getting-started": [], "CHANGELOG": []}


def _without_private_constructor(app, what, name, value, options, signature, returned):
    made_by_distroc = (distroc.Estimate, distroc.OperatingPoint, distroc.Surface, BaseException)
    return ("", None) if isinstance(value, type) and issubclass(value, made_by_distroc) else None


def _is_from_scikit_learn(app, what, name, value, skip, options):
    return name.endswith(("_request", "_routing")) or None


def setup(app):
    app.connect("autodoc-process-signature", _without_private_constructor)
    app.connect("autodoc-skip-member", _is_from_scikit_learn)
