"""The functions of the probe that `racecheck run` has preloaded. See capture/host/adapter.h."""

# pytest loads the plug-in, and so this file, on any Python.
from __future__ import annotations

import ctypes

_process = ctypes.PyDLL(None)

# A process can inherit PYTHONPATH and lose LD_PRELOAD.
is_loaded = hasattr(_process, "racecheck_probe_note")
is_virtual = hasattr(_process, "racecheck_virtual_substitute")


def encoded(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def note(sentence: str) -> None:
    _process.racecheck_probe_note(encoded(sentence))


def set_test(name: str | None) -> None:
    _process.racecheck_probe_test(None if name is None else encoded(name))


def name_stream(handle: int, name: str) -> None:
    _process.racecheck_probe_name_stream(ctypes.c_void_p(handle), encoded(name))


def release(address: int) -> None:
    _process.racecheck_probe_release(ctypes.c_void_p(address))


def acquire(address: int) -> None:
    _process.racecheck_probe_acquire(ctypes.c_void_p(address))
