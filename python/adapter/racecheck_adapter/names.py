"""Gives parameters their modules' paths, and streams their variables' names."""

import ast
import ctypes
import functools
import inspect
import itertools
import linecache
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from racecheck_adapter import probe

_native: ctypes.PyDLL | None = None
_this_thread = threading.local()
# Of each module in its model, for a layer that is later moved by itself.
_paths = WeakIdKeyDictionary()


def describe_with(native: ctypes.PyDLL) -> None:
    global _native
    _native = native


def _name_tensors(module: torch.nn.Module, path: str, native: ctypes.PyDLL) -> None:
    for name, tensor in itertools.chain(module.named_parameters(path), module.named_buffers(path)):
        is_dense = tensor.layout == torch.strided and not tensor.is_nested
        is_wrapper = torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.Python)
        if not tensor.is_cuda or not is_dense or is_wrapper or torch.nn.parameter.is_lazy(tensor):
            continue
        shape = tuple(tensor.shape) if tensor.is_contiguous() else ()
        texts = probe.encoded(f"{str(tensor.dtype).removeprefix('torch.')}\0{name}")
        native.racecheck_torch_describe(
            ctypes.c_uint64(tensor.data_ptr()),
            tensor.element_size(),
            (ctypes.c_int64 * len(shape))(*shape),
            len(shape),
            texts,
            ctypes.c_size_t(len(texts)),
        )


def _naming_afterwards(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def call_and_name(module: torch.nn.Module, /, *arguments: Any, **keywords: Any) -> Any:
        # A module calls these on its children, and only the outermost knows the whole paths.
        if torch.compiler.is_compiling() or getattr(_this_thread, "is_in_module", False):
            return method(module, *arguments, **keywords)
        _this_thread.is_in_module = True
        try:
            result = method(module, *arguments, **keywords)
        finally:
            _this_thread.is_in_module = False
        path = _paths.get(module, "")
        for child_path, child in module.named_modules(prefix=path):
            _paths[child] = child_path
        if _native is not None:
            _name_tensors(module, path, _native)
        return result

    return call_and_name


def follow_modules() -> None:
    """Names a model's tensors whenever it is moved, loaded or set to train or evaluate.

    A hook on `forward` would be surer, but torch.compile would trace it.
    """
    for name in ("_apply", "load_state_dict", "train"):
        setattr(torch.nn.Module, name, _naming_afterwards(getattr(torch.nn.Module, name)))


@functools.lru_cache(maxsize=16)
def _targets_in(file: str) -> dict[tuple[int | None, int | None], str]:
    """Returns what each call is assigned to, by the line and column of its end."""
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except SyntaxError:  # The file has changed since it was loaded.
        return {}
    targets = {}
    for node in ast.walk(tree):
        if not isinstance(node, ast.Assign | ast.AnnAssign) or node.value is None:
            continue
        target = node.targets[0] if isinstance(node, ast.Assign) else node.target
        pairs = [(target, node.value)]
        if isinstance(target, ast.Tuple) and isinstance(node.value, ast.Tuple):
            pairs = list(zip(target.elts, node.value.elts, strict=False))
        for name, value in pairs:
            targets[value.end_lineno, value.end_col_offset] = ast.unparse(name)
    return targets


def _variable_made_by(frame: FrameType) -> str | None:
    # Python 3.10 knows no columns.
    call = getattr(inspect.getframeinfo(frame, context=0), "positions", None)
    if call is None:
        return None
    return _targets_in(frame.f_code.co_filename).get((call.end_lineno, call.end_col_offset))


def follow_streams() -> None:
    """PyTorch makes its streams in pools, so the call that makes one cannot name it."""
    make = torch.cuda.Stream.__new__
    numbers = itertools.count(1)

    @functools.wraps(make)
    def make_and_name(kind: type[torch.cuda.Stream], /, *arguments: Any, **keywords: Any) -> Any:
        stream = make(kind, *arguments, **keywords)
        # With these it only wraps a stream that is there already.
        if "stream_id" in keywords or "stream_ptr" in keywords:
            return stream
        # A frame in a variable would be a cycle, and would keep the caller's tensors alive.
        name = _variable_made_by(sys._getframe(1))
        maker = sys._getframe(1).f_code.co_name
        if maker in {"<listcomp>", "<dictcomp>", "<genexpr>"}:
            maker = sys._getframe(2).f_code.co_name
        probe.name_stream(stream.cuda_stream, name or f"stream of {maker} #{next(numbers)}")
        return stream

    torch.cuda.Stream.__new__ = staticmethod(make_and_name)
