"""Sphinx configuration for `make docs`."""

from functools import partialmethod
from importlib.metadata import version as get_version
from tempfile import TemporaryDirectory

from jupyter_client import AsyncKernelManager

import photonest

project = "photonest"
release = get_version(project)
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_title = project
html_show_copyright = False
html_copy_source = False

# The pages are also read on GitHub, so their links use its heading anchors.
myst_heading_anchors = 3
smartquotes = False

nb_execution_mode = "force"
nb_execution_in_temp = True
nb_execution_raise_on_error = True
nb_execution_timeout = 900
nb_merge_streams = True
# The kernel warns about unencrypted TCP, and MyST-NB has no option for Unix sockets.
_socket_directory = TemporaryDirectory()
AsyncKernelManager.__init__ = partialmethod(
    AsyncKernelManager.__init__, transport="ipc", ip=f"{_socket_directory.name}/kernel"
)

# Autodoc reads a module's attributes statically, and the package imports its names on first access.
vars(photonest).update({name: getattr(photonest, name) for name in [*photonest.__all__, "__all__"]})

default_role = "code"
autodoc_default_options = {"members": True, "member-order": "bysource"}
autodoc_typehints = "description"
autodoc_typehints_description_target = "documented_params"
autodoc_preserve_defaults = True
toc_object_entries_show_parents = "hide"
