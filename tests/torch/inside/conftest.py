"""These tests run under `racecheck run`, in one process, since torch takes seconds to import."""

import gc

import pytest
import torch


@pytest.fixture(autouse=True)
def fresh_device():
    yield
    gc.collect()
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
