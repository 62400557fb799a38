"""L0 compressed sensing on a measurement-feedback coherent Ising machine."""

from importlib.util import find_spec

import lazy_loader

# The public names are listed in `__init__.pyi`. Each loads on first use, so that a server or
# `cimcs --help` does not import numba, SciPy or matplotlib.
__getattr__, _, _names = lazy_loader.attach_stub(__name__, __file__)
# `help` and `import *` load every listed name, so one that needs an optional package is listed only
# with that package. Without it, accessing the attribute raises an error that names the extra.
_OPTIONAL_PACKAGES = {"CIMSampler": "dimod", "L0Regression": "sklearn", "L0RegressionCV": "sklearn"}
__all__ = [name for name in _names if find_spec(_OPTIONAL_PACKAGES.get(name, "cimcs"))]


def __dir__() -> list[str]:
    return list(__all__)
