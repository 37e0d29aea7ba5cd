"""Compiles the adapter's native part for the installed torch and Python, whose ABIs both change."""

import fcntl
import hashlib
import importlib.util
import os
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import torch

# It has the native part and the headers that it uses, under their paths in the project.
_SOURCES = Path(__file__).parent.parent / "sources"
_TORCH = Path(torch.__file__).parent


class BuildError(Exception):
    pass


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))


def library() -> Path:
    """Returns the shared library, which is built once and then cached."""
    digest = hashlib.sha256(
        f"{torch.__version__} {torch.version.git_version} {sys.version} {sys.abiflags}".encode()
    )
    for file in sorted(_SOURCES.rglob("*.*")):
        digest.update(file.read_bytes())
    built = cache_folder() / "racecheck" / "adapter" / f"libracecheck_{digest.hexdigest()[:16]}.so"
    if built.exists():
        return built
    built.parent.mkdir(parents=True, exist_ok=True)
    # The ranks of a job start together, and one build serves them all.
    with built.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not built.exists():
            with tempfile.TemporaryDirectory(dir=built.parent) as scratch:
                _compile(Path(scratch)).replace(built)
    return built


def _include_folders() -> list[Path]:
    """Returns those of torch, Python and CUDA. Triton, which comes with torch, has CUDA's."""
    folders = [_TORCH / "include", Path(sysconfig.get_path("include"))]
    if (triton := importlib.util.find_spec("triton")) and triton.origin:
        folders.append(Path(triton.origin).parent / "backends/nvidia/include")
    return [*folders, Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")) / "include"]


def _compile(scratch: Path) -> Path:
    native = _SOURCES / "python/adapter/native"
    # Release builds of torch lack a member that its headers use without NDEBUG.
    flags = ["-O1", "-fPIC", "-DNDEBUG", f"-I{_SOURCES}"]
    flags += [f"-isystem{folder}" for folder in _include_folders()]
    # conda keeps torch's headers with all the others of its environment.
    flags.append(f"-idirafter{Path(sys.prefix) / 'include'}")
    frames = scratch / "frames.o"
    _run_compiler([*flags, "-x", "c", "-c", str(native / "frames.c"), "-o", str(frames)])
    # Most of the time goes into torch's headers, so they are read once.
    whole = scratch / "whole.cc"
    whole.write_text(
        "".join(
            f'#include "{file.relative_to(_SOURCES)}"\n' for file in sorted(native.glob("*.cc"))
        )
    )
    built = scratch / "adapter.so"
    flags += ["-std=c++20", f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}"]
    libraries = [f"-L{folder / 'lib'}" for folder in (_TORCH, Path(sys.prefix))]
    libraries += ["-lc10", "-lc10_cuda", "-ltorch_cpu"]
    _run_compiler([*flags, "-shared", str(whole), str(frames), *libraries, "-o", str(built)])
    return built


def _run_compiler(arguments: list[str]) -> None:
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    # The compiler is no part of the program that is being checked.
    environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    try:
        result = subprocess.run(
            [*compiler, *arguments],
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
    except FileNotFoundError:
        raise BuildError(f"it needs a C++20 compiler, and there is no `{compiler[0]}`") from None
    if result.returncode != 0:
        errors = (line for line in result.stderr.splitlines() if "error" in line)
        raise BuildError(next(errors, f"`{compiler[0]}` failed"))
