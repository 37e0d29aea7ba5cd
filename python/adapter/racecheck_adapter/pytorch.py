"""Attaches the adapter to PyTorch when CUDA starts, so that other processes pay nothing."""

import ctypes
import enum
import os
import site
import sysconfig
import tempfile
from pathlib import Path

import torch

from racecheck_adapter import build, hand_overs, names, probe, virtual, vllm


def adapt() -> None:
    """Call it when torch has been imported."""
    if not probe.is_loaded:
        return
    names.follow_modules()
    names.follow_streams()
    vllm.adapt()
    torch.cuda._lazy_call(_attach_or_say_why_not)


class _Origin(enum.IntEnum):
    """What a file that is not the user's own means for a site. See native/stack.cc."""

    INSTALLED = 1
    PLUMBING = 2  # Its frames are left out.
    FORK = 3  # So are those of its callers, which ran in the parent process.
    COMPILED_GRAPH = 4  # Plumbing, whose own calls are named after torch.compile.


def _origins_by_prefix() -> tuple[tuple[str, _Origin], ...]:
    packages = [Path(folder) for folder in (*site.getsitepackages(), site.getusersitepackages())]
    standard_library = sysconfig.get_path("stdlib")
    plumbing = [
        Path(torch.__file__).parent,
        Path(__file__).parent,
        Path(sysconfig.get_path("scripts")),
        *(folder / "triton" for folder in packages),
    ]
    # Where torch.compile, and the engines that use it, keep the Python that it writes.
    generated = [
        f"{build.cache_folder()}/",
        os.path.join(tempfile.gettempdir(), "torchinductor_"),
        os.environ.get("TORCHINDUCTOR_CACHE_DIR"),
        "<string>",
    ]
    return (
        (f"{Path(torch.__file__).parent}/_inductor/cudagraph_trees.py", _Origin.COMPILED_GRAPH),
        *((f"{folder}/", _Origin.PLUMBING) for folder in plumbing),
        # These can lie inside the standard library's folder.
        *((f"{folder}/", _Origin.INSTALLED) for folder in packages),
        (f"{standard_library}/multiprocessing/popen_fork.py", _Origin.FORK),
        (f"{standard_library}/", _Origin.PLUMBING),
        *((prefix, _Origin.INSTALLED) for prefix in generated if prefix),
        ("<frozen ", _Origin.PLUMBING),
        ("<eval_with_key>", _Origin.PLUMBING),
    )


def _attach_or_say_why_not() -> None:
    try:
        _attach()
    # Whatever escaped from here would keep the program from using CUDA.
    except Exception as error:
        probe.note(f"the adapter for torch {torch.__version__} could not load: {error}")


def _attach() -> None:
    hand_overs.follow()
    if probe.is_virtual:
        virtual.avoid_cudnn()
    native = ctypes.PyDLL(str(build.library()))
    native.racecheck_torch_follow_frames(ctypes.py_object(_origins_by_prefix()))
    native.racecheck_torch_follow_ops()
    # The other back ends have no blocks of their own, or do not tell of them.
    if torch.cuda.get_allocator_backend() == "native":
        native.racecheck_torch_follow_blocks()
        names.describe_with(native)
    if probe.is_virtual:
        virtual.replace_ops_that_read_back()
