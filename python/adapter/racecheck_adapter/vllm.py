"""What vLLM needs beyond PyTorch. Its custom ops are in native/engine_ops.cc."""

import contextlib
import ctypes
import functools
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from racecheck_adapter import probe, startup

_COMMUNICATORS = "vllm.distributed.device_communicators"


def _handing_over(method: Callable[..., Any], state: Callable[[int], None]) -> Callable[..., Any]:
    @functools.wraps(method)
    @contextlib.contextmanager
    def open_slot(*arguments: Any, **keywords: Any) -> Iterator[memoryview]:
        with method(*arguments, **keywords) as slot:
            state(ctypes.addressof(ctypes.c_char.from_buffer(slot)))
            yield slot

    return open_slot


def _follow_messages(module: ModuleType) -> None:
    """The engine and its workers spin on a ring in shared memory, which no probe can see."""
    queue = getattr(module, "MessageQueue", None)
    for name, state in (("acquire_write", probe.release), ("acquire_read", probe.acquire)):
        if hasattr(queue, name):
            setattr(queue, name, _handing_over(getattr(queue, name), state))


def _avoid_custom_all_reduce(module: ModuleType) -> None:
    """Its kernel has no PTX and waits for the other ranks, so no CPU kernel can stand for it."""
    vars(module).update(custom_ar=False)
    probe.note(
        "vLLM's and FlashInfer's all-reduce kernels were turned off, since they cannot run on a "
        "virtual device; NCCL's all-reduce was checked in their place"
    )


def adapt() -> None:
    startup.after_import(f"{_COMMUNICATORS}.shm_broadcast", _follow_messages)
    if not probe.is_virtual:
        return
    # vLLM sets each of these variables in the same way where a library is not installed.
    startup.after_import(f"{_COMMUNICATORS}.custom_all_reduce", _avoid_custom_all_reduce)
    # FlashInfer sets its all-reduce up through a CUDA runtime that is linked statically.
    startup.after_import(
        f"{_COMMUNICATORS}.flashinfer_all_reduce",
        lambda module: vars(module).update(fi_ar_available=False),
    )
    startup.after_import(
        "vllm.compilation.passes.fusion.allreduce_rms_fusion",
        lambda module: vars(module).update(flashinfer_comm=None),
    )
