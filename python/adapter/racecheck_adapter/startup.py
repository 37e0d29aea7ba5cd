"""Waits for the program to import torch. Every Python process loads this, so it is small."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

_actions: dict[str, Callable[[ModuleType], None]] = {}


class _Finder:
    """Finds an awaited module as the other finders would, and acts once it has been run.

    The action waits until then, since programs also look for modules without importing them.
    """

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _actions:
            return None
        others = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(name, path, target) for finder in others)
        spec = next(filter(None, specs), None)
        if spec is None or spec.loader is None or spec.origin is None:
            return spec
        run_module = spec.loader.exec_module

        def run_and_act(module: ModuleType) -> None:
            run_module(module)
            if action := _actions.pop(module.__name__, None):
                action(module)

        spec.loader.exec_module = run_and_act  # type: ignore[method-assign]
        return spec


def after_import(name: str, action: Callable[[ModuleType], None]) -> None:
    _actions[name] = action


def _adapt_torch(_: ModuleType) -> None:
    if getattr(sys.modules.get("torch.version"), "cuda", None):
        from racecheck_adapter import pytorch

        pytorch.adapt()


def wait_for_torch() -> None:
    after_import("torch", _adapt_torch)
    sys.meta_path.insert(0, _Finder())
