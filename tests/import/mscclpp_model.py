"""Writes small MSCCL++ plans for two ranks, and judges them by the format's rules, plainly.

Every rank has a channel of each type to its peer for each of its blocks. An operand such as "i0"
or "S1" is one chunk: lower case is local, and upper case the peer's.
"""

import itertools
import json
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from harness import Race, ancestors

CALLS = 3
CHUNKS = 2
NEVER = -1


@dataclass
class Op:
    name: str
    sources: str = ""
    destinations: str = ""
    channel: str = "memory"
    extra: dict[str, Any] = field(default_factory=dict)


@dataclass
class Plan:
    ranks: list[list[list[Op]]]
    settings: dict[str, Any] = field(default_factory=dict)


def op_json(op: Op, block_count: int) -> dict[str, Any]:
    def operand(text: str) -> dict[str, Any]:
        place = {"buffer_id": "IOS".index(text[0])} if text.isupper() else {"type": text[0]}
        return {**place, "index": int(text[1]), "size": 1}

    extra = dict(op.extra)
    if "ops" in extra:
        extra["ops"] = [op_json(inner, block_count) for inner in extra["ops"]]
    return {
        "name": op.name,
        "channel_type": op.channel,
        "channel_ids": [0],
        "semaphore_ids": [0],
        "barrier_id": 0,
        "num_threadblocks": block_count,
        "src_buff": [operand(text) for text in op.sources.split()],
        "dst_buff": [operand(text) for text in op.destinations.split()],
    } | extra


def to_json(plan: Plan, semaphore: int = 0, shared_channel: bool = False) -> str:
    types = ("memory", "port")
    gpus = [
        {
            "id": rank,
            **{f"{buffer}_chunks": CHUNKS for buffer in ("input", "output", "scratch")},
            "channels": [
                {"channel_type": t, "connected_to": [1 - rank] * len(blocks)} for t in types
            ],
            "remote_buffers": [{"rank": 1 - rank, "type": buffer} for buffer in "ios"],
            "semaphores": [{"init_value": semaphore}],
            "threadblocks": [
                {
                    "id": b,
                    "ops": [op_json(op, len(blocks)) for op in ops],
                    "channels": [
                        {"channel_type": t, "channel_ids": [0 if shared_channel else b]}
                        for t in types
                    ],
                    "remote_buffer_refs": [
                        {"access_channel_type": t, "remote_buffer_ids": [0, 1, 2]} for t in types
                    ],
                }
                for b, ops in enumerate(blocks)
            ],
        }
        for rank, blocks in enumerate(plan.ranks)
    ]
    top = {"collective": "allreduce", "protocol": "Simple", "inplace": False, "gpus": gpus}
    return json.dumps(top | plan.settings, indent=1)


class Model:
    """A node for each operation of each call, with every edge that the rules give."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.names: list[str] = []
        self.before: dict[int, list[int]] = {}
        self.listed_before: dict[int, list[int]] = defaultdict(list)
        self.touches: dict[int, list[tuple[Any, bool]]] = defaultdict(list)
        self.posts: dict[Any, list[int]] = defaultdict(list)
        self.waits: dict[Any, list[int]] = defaultdict(list)
        self.proxies: dict[Any, list[int]] = defaultdict(list)
        self.arrivals: dict[Any, list[tuple[int, int]]] = defaultdict(list)
        for rank, blocks in enumerate(plan.ranks):
            previous: list[int] = []
            for call in range(CALLS):
                start = self.caller(rank, "before", "i", previous)
                nodes = [n for b in range(len(blocks)) for n in self.block(call, rank, b, start)]
                previous = [self.caller(rank, "after", "io", nodes)]
        for key, waits in self.waits.items():
            for wait, post in zip(waits, self.posts[key] + [NEVER] * len(waits), strict=False):
                self.before[wait].append(post)
        for (_, rank, _), group in self.arrivals.items():
            missing = [NEVER] * (len(plan.ranks[rank]) - len(group))
            for _, leave in group:
                self.before[leave] += [arrive for arrive, _ in group] + missing

    def add(self, name: str, before: list[int]) -> int:
        self.names.append(name)
        self.before[len(self.names) - 1] = list(before)
        return len(self.names) - 1

    def chunk(self, call: int, rank: int, operand: str) -> tuple[int, str, int]:
        buffer = operand[0].lower()
        if buffer == "o" and self.plan.settings.get("inplace"):
            buffer = "i"
        if buffer == "s" and self.plan.settings.get("use_double_scratch_buffer"):
            buffer += str(call % 2)
        return 1 - rank if operand.isupper() else rank, buffer, int(operand[1])

    def caller(self, rank: int, when: str, buffers: str, before: list[int]) -> int:
        node = self.add(f"rank {rank} caller {when} the kernel", before)
        for buffer, index in itertools.product(buffers, range(CHUNKS)):
            self.touches[node].append((self.chunk(0, rank, f"{buffer}{index}"), True))
        return node

    def move(self, node: int, op: Op, call: int, rank: int) -> None:
        for writes, operands in ((False, op.sources), (True, op.destinations)):
            for operand in operands.split():
                chunk = self.chunk(call, rank, operand)
                self.touches[node].append((chunk, writes))
                if op.name.endswith("pkt") and operand[0] in "sS":
                    (self.posts if writes else self.waits)[call, chunk].append(node)

    def block(self, call: int, rank: int, b: int, start: int) -> list[int]:
        nodes = [start]
        fence = lane = start
        barriers = 0
        for i, op in enumerate(self.plan.ranks[rank][b]):
            name = f"rank {rank} block {b} op {i} {op.name}"
            if op.name in ("nop", "barrier"):
                arrive = self.add(name, nodes)
                node = fence = lane = self.add(name, [arrive])
                if op.name == "barrier":
                    self.arrivals[call, rank, barriers].append((arrive, node))
                    barriers += 1
            elif op.sources and op.channel == "memory":
                node = self.add(name, [fence])
                self.move(node, op, call, rank)
            else:
                node = lane = self.control(name, op, (call, rank, b), lane)
            self.listed_before[node].append(nodes[-1])
            nodes.append(node)
        return nodes

    def control(self, name: str, op: Op, where: tuple[int, int, int], lane: int) -> int:
        call, rank, b = where
        node = effect = self.add(name, [lane])
        if op.name.startswith("sem"):
            (self.posts if op.name == "sem_release" else self.waits)[rank].append(node)
        elif op.name == "wait":
            self.waits[op.channel, 1 - rank, b].append(node)
        elif op.channel == "port":
            queue = self.proxies[rank, b]
            effect = self.add(name + " (proxy)", [node, *queue[-1:]])
            queue.append(effect)
            self.move(effect, op, call, rank)
        if op.name in ("signal", "pws", "pwsf"):
            self.posts[op.channel, rank, b].append(effect)
        return self.add(name, [effect]) if op.name in ("flush", "pwsf") else node

    def hangs(self) -> bool:
        both = {node: before + self.listed_before[node] for node, before in self.before.items()}
        return len(ancestors(both)) < len(both)

    def races(self) -> set[Race]:
        order = ancestors(self.before)
        found: set[Race] = set()
        for one, two in itertools.combinations(self.touches, 2):
            if one in order[two] or two in order[one]:
                continue
            for (x, w), (y, v) in itertools.product(self.touches[one], self.touches[two]):
                if x == y and (w or v):
                    kind = "write-write" if w and v else "read-write"
                    found.add((kind, frozenset([self.names[one], self.names[two]])))
        return found
