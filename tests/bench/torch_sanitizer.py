"""The `streams` workload told to the core of PyTorch's stream sanitizer, which needs no GPU.

Prints how many launches it checks in a second, or 0 if PyTorch is not installed.
"""

import importlib
import time
from typing import Any

LAUNCHES = 50_000
LAUNCHES_BETWEEN_HOST_WAITS = 333
STREAMS = 8
LAYERS = 40


def launches_per_second(handler: Any) -> float:
    outputs = [4096 * (1 + i) for i in range(STREAMS)]
    weights = [4096 * (1 + STREAMS + i) for i in range(LAYERS)]
    aliases: dict[int, list[str]] = {buffer: [] for buffer in outputs + weights}
    for buffer in aliases:
        handler._handle_memory_allocation(buffer)
    for stream in range(1, STREAMS + 1):
        handler._handle_stream_creation(stream)
        handler._handle_event_creation(stream)

    start = time.perf_counter()
    for launch in range(LAUNCHES):
        own, previous = launch % STREAMS, (launch - 1) % STREAMS
        handler._handle_event_wait(previous + 1, own + 1)
        read, written = {outputs[previous], weights[launch % LAYERS]}, {outputs[own]}
        if handler._handle_kernel_launch(own + 1, read, written, written, "kernel", aliases):
            raise SystemExit("the sanitizer found a race in a clean workload")
        handler._handle_event_record(own + 1, own + 1)
        if launch % LAUNCHES_BETWEEN_HOST_WAITS == 0:
            handler._handle_device_synchronization()
    return LAUNCHES / (time.perf_counter() - start)


def main() -> None:
    try:
        sanitizer = importlib.import_module("torch.cuda._sanitizer")
    except ImportError:
        print(0)
    else:
        print(round(launches_per_second(sanitizer.EventHandler())))


if __name__ == "__main__":
    main()
