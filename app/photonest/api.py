"""The public names of `photonest`, under the module name `photonest.api`."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from photonest import *  # noqa: F403
else:
    from photonest import __dir__, __getattr__  # noqa: F401
