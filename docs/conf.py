"""Sphinx's settings. The build uses no network."""

import os
import re
from importlib.metadata import version as installed_version

project = "sklearn_grf"
release = installed_version("sklearn-grf")

extensions = [
    "myst_parser",
    "numpydoc",
    "sphinx.ext.autodoc",
    "sphinx_gallery.gen_gallery",
]
exclude_patterns = ["_build"]
default_role = "py:obj"

html_theme = "furo"
html_title = f"{project} {release}"
html_show_copyright = False

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3

autodoc_default_options = {
    # The methods of these bases are described in their own libraries' manuals.
    "inherited-members": (
        "BaseEstimator,ClassifierMixin,RegressorMixin,_MetadataRequester,_SetOutputMixin,"
        "Module,BaseException"
    ),
}
autodoc_typehints = "none"
numpydoc_show_class_members = False

# Without a folder that holds the Sachs table, its example would download it.
skipped = "" if os.environ.get("SKLEARN_GRF_DATA") else r"(?!\w*sachs)"
sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "examples",
    "filename_pattern": rf"plot_{skipped}\w+\.py$",
    "within_subsection_order": "FileNameSortKey",
    "download_all_examples": False,
    "write_computation_times": False,  # those pages load scripts from the network
}


def skip_member(app, what, name, obj, skip, options):
    """Leave out scikit-learn's routing methods, and `fit_predict`, which no estimator offers."""
    return True if re.fullmatch(r"set_\w+_request|fit_predict", name) else None


def setup(app):
    app.connect("autodoc-skip-member", skip_member)
