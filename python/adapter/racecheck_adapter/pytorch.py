"""Attaches the adapter to PyTorch when CUDA starts, so that other processes pay nothing."""

import ctypes
import site
import sysconfig
from pathlib import Path

import torch

from racecheck_adapter import build, hand_overs, names, probe, virtual


def adapt() -> None:
    """Call it when torch has been imported."""
    if not probe.is_loaded:
        return
    names.follow_modules()
    names.follow_streams()
    torch.cuda._lazy_call(_attach_or_say_why_not)


def _installed_prefixes() -> tuple[tuple[str, bool], ...]:
    """Returns where the files that are not the user's lie, and whether sites show each."""
    packages = [Path(folder) for folder in (*site.getsitepackages(), site.getusersitepackages())]
    plumbing = [
        Path(torch.__file__).parent,
        Path(__file__).parent,
        *(folder / "triton" for folder in packages),
    ]
    return (
        *((f"{folder}/", False) for folder in plumbing),
        # These can lie inside the standard library's folder.
        *((f"{folder}/", True) for folder in packages),
        (sysconfig.get_path("stdlib") + "/", False),
        *((prefix, True) for prefix in names.generated_code_prefixes()),
        ("<string>", True),
        ("<frozen ", False),
        ("<eval_with_key>", False),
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
    native.racecheck_torch_follow_frames(ctypes.py_object(_installed_prefixes()))
    native.racecheck_torch_follow_ops()
    # The other back ends have no blocks of their own, or do not tell of them.
    if torch.cuda.get_allocator_backend() == "native":
        native.racecheck_torch_follow_blocks()
        names.describe_with(native)
    if probe.is_virtual:
        virtual.replace_ops_that_read_back()
