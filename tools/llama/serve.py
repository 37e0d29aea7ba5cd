#!/usr/bin/env python3
"""Starts llama-server, has four clients ask it at once, and stops it."""

import argparse
import json
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

HOST = "127.0.0.1"
PROMPT_TOKENS = (3, 9, 21, 100)
# One race needs a batch of three prompts in the last of the slots for inputs. Clients bring that
# about only by luck, and a baseline holds only what its run reached. So these are sent first.
ONE_BATCH = (6, 6, 7)
INPUT_SLOTS = 4
NEW_TOKENS = 3
PATIENCE_SECONDS = 120
SETTLING_SECONDS = 1
# It ignores the environment's proxies.
CLIENT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return int(listener.getsockname()[1])


def await_health(server: subprocess.Popen[bytes], url: str) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        try:
            CLIENT.open(f"{url}/health", timeout=PATIENCE_SECONDS).close()
        except OSError:
            time.sleep(0.1)
        else:
            return
    sys.exit("serve: the server did not start")


def complete(url: str, *prompt_tokens: int) -> list[int]:
    """Sends prompts of these lengths in one request. Returns how many tokens came back for each."""
    request = {
        "prompt": [list(range(300 + count, 300 + 2 * count)) for count in prompt_tokens],
        "n_predict": NEW_TOKENS,
        "temperature": 0,
        "ignore_eos": True,
        "cache_prompt": False,
    }
    body = json.dumps(request).encode()
    with CLIENT.open(f"{url}/completion", body, timeout=PATIENCE_SECONDS) as response:
        answers = json.load(response)
    return [each["tokens_predicted"] for each in (answers if prompt_tokens[1:] else [answers])]


def stop(server: subprocess.Popen[bytes]) -> None:
    """Its handler takes the lock of its queue, and so hangs if it interrupts the queue's loop."""
    time.sleep(SETTLING_SECONDS)
    server.send_signal(signal.SIGINT)
    try:
        server.wait(PATIENCE_SECONDS)
    except subprocess.TimeoutExpired:
        server.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("server")
    parser.add_argument("model")
    parser.add_argument("--batch", type=int, default=16, help="the tokens of a micro-batch")
    arguments = parser.parse_args()
    port = free_port()
    url = f"http://{HOST}:{port}"
    flags = (
        f"--host {HOST} --port {port} --offline --no-webui -c 1024 -t 1 -ngl 99 -sm layer -ts 1,2"
    )
    flags += f" -np {len(PROMPT_TOKENS)} -ub {arguments.batch}"
    with subprocess.Popen([arguments.server, "-m", arguments.model, *flags.split()]) as server:
        try:
            await_health(server, url)
            counts = [count for _ in range(INPUT_SLOTS) for count in complete(url, *ONE_BATCH)]
            with ThreadPoolExecutor(len(PROMPT_TOKENS)) as clients:
                for answer in clients.map(lambda tokens: complete(url, tokens), PROMPT_TOKENS):
                    counts += answer
        finally:
            stop(server)
    if server.returncode != 0 or set(counts) != {NEW_TOKENS}:
        sys.exit(f"serve: the server gave {counts} tokens, and exited {server.returncode}")


if __name__ == "__main__":
    main()
