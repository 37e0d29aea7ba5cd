"""Tells `racecheck verify` which rows of a batch are whose."""

import contextlib
import ctypes
from collections.abc import Iterator, Mapping
from typing import Protocol


class _Tensor(Protocol):
    @property
    def nbytes(self) -> int: ...
    def data_ptr(self) -> int: ...
    def is_contiguous(self) -> bool: ...


def _label(rows: _Tensor, request: int) -> None:
    # Only a virtual device has it.
    if label := getattr(ctypes.CDLL(None), "racecheck_virtual_label_rows", None):
        label(
            ctypes.c_void_p(rows.data_ptr()), ctypes.c_size_t(rows.nbytes), ctypes.c_uint64(request)
        )


@contextlib.contextmanager
def label_rows(requests: Mapping[int, _Tensor]) -> Iterator[None]:
    """Labels each request's rows, for the work that is enqueued inside the `with` block.

    `verify` then compares a request's bits whatever else is in its batch. Requests are numbered
    from 1, and their rows are contiguous views of tensors on a device.
    """
    for request, rows in requests.items():
        if not 0 < request < 2**64:
            raise ValueError(f"requests are numbered from 1 to 2**64 - 1, not {request}")
        if not rows.is_contiguous():
            raise ValueError(f"the rows of request {request} are not contiguous")
    for request, rows in requests.items():
        _label(rows, request)
    try:
        yield
    finally:
        for rows in requests.values():
            _label(rows, 0)
