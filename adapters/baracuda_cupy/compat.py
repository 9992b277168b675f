"""Refuses a CuPy that the adapter cannot work with. Imported before anything is registered."""

import cupy

from baracuda_core.base import versions

versions.require("cupy", cupy.__version__)
