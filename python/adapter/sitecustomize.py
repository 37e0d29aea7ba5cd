"""Starts the adapter in each Python process of a run, and then the user's own `sitecustomize`.

`racecheck run` puts this folder first in PYTHONPATH, so a Python of any version may read this file.
"""

import os
import sys


def _import_the_next_one():  # type: () -> None
    folder = os.path.dirname(os.path.abspath(__file__))
    own_module = sys.modules.pop(__name__)
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != folder]
    try:
        __import__(__name__)
    except ImportError as error:
        if getattr(error, "name", __name__) != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, own_module)
        sys.path.append(folder)


if sys.version_info >= (3, 10):  # noqa: UP036
    from racecheck_adapter import startup

    startup.wait_for_torch()
_import_the_next_one()
