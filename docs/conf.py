"""Builds the manual as a site: ``sphinx-build -W docs build/site``."""

import icfast

project, release, copyright = "icfast", icfast.__version__, "The icfast developers"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_title = "icfast"
html_static_path, html_css_files = ["static"], ["wide.css"]

INTERNAL = ["cohort", "finite_params", "kind_counts", "sampling"]  # which `Fit` inherits

myst_heading_anchors = 3
default_role = "literal"  # docstrings mark a name with single backticks
autodoc_typehints = "none"
autodoc_member_order = "bysource"
autodoc_default_options = {
    "members": True,
    "inherited-members": "DataFrame,BaseException,BaseEstimator,Mapping",
    "exclude-members": ",".join(INTERNAL),
}
napoleon_custom_sections = [("Attributes", "params_style")]  # which allows several names a line


def _skip_member(app, what, name, member, skip, options):
    """Shows the families' methods once, under `Distribution`, and none that scikit-learn adds."""
    if str(getattr(member, "__module__", "")).startswith("sklearn."):
        return True
    owner = getattr(icfast, app.env.current_document.autodoc_class, None)
    if isinstance(owner, type) and icfast.Distribution in owner.__mro__[1:]:
        return True
    return None


def setup(app):
    app.connect("autodoc-skip-member", _skip_member)
