#!/usr/bin/env python3
"""Keeps llama-server busy under `racecheck run`, and prints racecheck's memory and disk."""

import argparse
import os
import re
import signal
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from serve import HOST, PROMPT_TOKENS, SETTLING_SECONDS, await_health, complete, free_port

SAMPLES = 10


def ask_until(url: str, prompt_tokens: int, end: float) -> int:
    """Returns how many requests it made."""
    requests = 0
    while time.monotonic() < end:
        complete(url, 1 + (prompt_tokens + requests) % max(PROMPT_TOKENS))
        requests += 1
    return requests


def usage_of(pid: int, scratch: Path) -> str:
    status = Path(f"/proc/{pid}/status").read_text()
    memory = int(re.findall(r"RssAnon:\s*(\d+)", status)[0]) >> 10
    disk = sum(file.stat().st_size for file in scratch.rglob("*")) >> 20
    return f"{memory} MiB of memory, {disk} MiB of disk"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("racecheck", "server", "model"):
        parser.add_argument(name)
    parser.add_argument("--seconds", type=int, default=600)
    arguments = parser.parse_args()
    port = free_port()
    url = f"http://{HOST}:{port}"
    flags = f"--host {HOST} --port {port} --offline --no-webui --log-disable -c 1024 -t 1 -ngl 99"
    server = [arguments.server, "-m", arguments.model, *flags.split(), "-np", "4"]
    command = [arguments.racecheck, "run", "--virtual", "--devices=2", "--execute=never", "--"]
    with (
        tempfile.TemporaryDirectory() as scratch,
        subprocess.Popen([*command, *server], env=os.environ | {"TMPDIR": scratch}) as run,
        ThreadPoolExecutor(len(PROMPT_TOKENS)) as pool,
    ):
        try:
            await_health(run, url)
            end = time.monotonic() + arguments.seconds
            clients = [pool.submit(ask_until, url, tokens, end) for tokens in PROMPT_TOKENS]
            for sample in range(1, SAMPLES + 1):
                time.sleep(arguments.seconds / SAMPLES)
                elapsed = sample * arguments.seconds // SAMPLES
                print(f"After {elapsed} s: {usage_of(run.pid, Path(scratch))}", flush=True)
            print(f"{sum(client.result() for client in clients):,} requests", flush=True)
            time.sleep(SETTLING_SECONDS)
        finally:
            run.send_signal(signal.SIGINT)


if __name__ == "__main__":
    main()
