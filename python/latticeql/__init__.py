"""SQL on lattice-QCD correlator files, Zarr stores and xarray datasets.

>>> import latticeql
>>> latticeql.sql("SELECT $1 + 1", [41]).fetchall()
[(42,)]

`sql`, `register`, `register_function`, `prepare` and `windows` use a session that the process
shares. `connect` makes another.
"""

import os

from . import _native
from ._native import Error, Warning, __version__
from ._result import Result
from ._session import Prepared, Session, connect
from ._windows import Windows

__all__ = [
    "Error",
    "Prepared",
    "Result",
    "Session",
    "Warning",
    "Windows",
    "__version__",
    "connect",
    "prepare",
    "register",
    "register_function",
    "sql",
    "windows",
]

os.register_at_fork(after_in_child=_native.forked)

_shared = Session()
sql = _shared.sql
register = _shared.register
register_function = _shared.register_function
prepare = _shared.prepare
windows = _shared.windows
