"""Waits for the program to import torch. Every Python process loads this, so it is small."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType


class _TorchFinder:
    """Finds torch as the other finders would, and adapts it once it has been run.

    It stays until then, since programs also look for torch without importing it.
    """

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "torch":
            return None
        others = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(name, path, target) for finder in others)
        spec = next(filter(None, specs), None)
        if spec is None or spec.loader is None or spec.origin is None:
            return spec
        run_module = spec.loader.exec_module

        def run_and_adapt(module: ModuleType) -> None:
            run_module(module)
            if module.__name__ != "torch" or self not in sys.meta_path:
                return
            sys.meta_path.remove(self)
            if getattr(sys.modules.get("torch.version"), "cuda", None):
                from racecheck_adapter import pytorch

                pytorch.adapt()

        spec.loader.exec_module = run_and_adapt  # type: ignore[method-assign]
        return spec


def wait_for_torch() -> None:
    sys.meta_path.insert(0, _TorchFinder())
