"""What PyTorch needs on a virtual device, beyond the CPU kernels of native/substitute.cc."""

import functools
import os
import warnings
from typing import Any

import torch

from racecheck_adapter import probe

# Each reads its own kernel's result back to size its output, so it cannot be computed at its end.
_SIZED_BY_VALUES = (
    "_unique",
    "_unique2",
    "nonzero",
    "nonzero.out",
    "unique_consecutive",
    "unique_dim",
    "unique_dim_consecutive",
)

_libraries: list[torch.library.Library] = []  # Their kernels last only as long as they do.


def avoid_cudnn() -> None:
    torch._C._set_cudnn_enabled(False)  # PyTorch's test suites freeze the public flag.
    torch.backends.cuda.enable_cudnn_sdp(False)
    probe.note(
        "cuDNN was turned off, since it cannot run on a virtual device; "
        "PyTorch's other kernels were checked in its place"
    )


def _compute_on_host(
    name: str,
    source: torch.Tensor,
    *arguments: Any,
    out: torch.Tensor | None = None,
    **keywords: Any,
) -> torch.Tensor | tuple[torch.Tensor, ...]:
    """Like the op's own kernels, it waits for its stream, and then queues the write of a result."""
    results = getattr(torch.ops.aten, name)(source.cpu(), *arguments, **keywords)
    if out is not None:
        return out.resize_(results.shape).copy_(results, non_blocking=True)
    if isinstance(results, tuple):
        return tuple(result.to(source.device, non_blocking=True) for result in results)
    return results.to(source.device, non_blocking=True)


def _equal(left: torch.Tensor, right: torch.Tensor) -> bool:
    """PyTorch's own does the same, but with kernels that belong to no op of their own."""
    return left.shape == right.shape and bool((left == right).all())


def replace_ops_that_read_back() -> None:
    if os.environ.get("RACECHECK_EXECUTE") == "never":
        return
    library = torch.library.Library("aten", "IMPL")
    _libraries.append(library)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # PyTorch warns of any kernel that is replaced.
        library.impl("equal", torch._disable_dynamo(_equal), "CUDA")
        for overload in _SIZED_BY_VALUES:
            kernel = functools.partial(_compute_on_host, overload.partition(".")[0])
            library.impl(overload, torch._disable_dynamo(kernel), "CUDA")
