#!/usr/bin/env python3
"""MSCCL algorithms, against a plain model of the format's rules."""

import copy
import itertools
import unittest
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from harness import ImportTest, Race, ancestors, kinds, races, sample

SENDS = {"s", "rcs", "rrs", "rrcs"}
RECEIVES = {"r", "rcs", "rrs", "rrc", "rrcs"}
READS = {"s", "rrs", "rrc", "rrcs", "cpy", "re"}
WRITES = {"r", "rcs", "rrc", "rrcs", "cpy", "re"}


@dataclass
class Step:
    type: str
    source: str = "i0"
    destination: str = "i0"
    after: list[tuple[int, int]] = field(default_factory=list)  # Block and index among its Steps.
    publishes: bool = True


@dataclass
class Block:
    send: int
    receive: int
    steps: list[Step]


@dataclass
class Algorithm:
    collective: str
    layouts: tuple[bool, bool]  # In place, out of place.
    ranks: list[list[Block]]


def number(block: Block, index: int) -> int:
    """A step's `s`, which counts the nops that carry further dependencies."""
    return sum(max(len(step.after), 1) for step in block.steps[: index + 1]) - 1


def to_xml(algorithm: Algorithm) -> str:
    size = len(algorithm.ranks)
    lines = [
        f'<algo coll="{algorithm.collective}" ngpus="{size}" nchunksperloop="{size}" '
        f'inplace="{algorithm.layouts[0]:d}" outofplace="{algorithm.layouts[1]:d}">'
    ]
    for rank, blocks in enumerate(algorithm.ranks):
        lines.append(f'<gpu id="{rank}" i_chunks="0" o_chunks="0" s_chunks="{size}">')
        for position, block in enumerate(blocks):
            lines.append(
                f'<tb id="{position}" send="{block.send}" recv="{block.receive}" chan="0">'
            )
            count = itertools.count()
            for step in block.steps:
                waits = [(b, number(blocks[b], i)) for b, i in step.after] or [(-1, -1)]
                types = ["nop"] * (len(waits) - 1) + [step.type]
                lines += [
                    f'<step s="{next(count)}" type="{name}" srcbuf="{step.source[0]}" '
                    f'srcoff="{step.source[1]}" dstbuf="{step.destination[0]}" '
                    f'dstoff="{step.destination[1]}" cnt="1" depid="{depid}" deps="{deps}" '
                    f'hasdep="{step.publishes:d}"/>'
                    for name, (depid, deps) in zip(types, waits, strict=True)
                ]
            lines.append("</tb>")
        lines.append("</gpu>")
    return "\n".join([*lines, "</algo>"])


def chunk(algorithm: Algorithm, in_place: bool, rank: int, operand: str) -> tuple[int, str, int]:
    buffer, index = operand[0], int(operand[1])
    if not in_place or buffer == "s":
        return rank, buffer, index
    share = {"allgather": "i", "reducescatter": "o"}.get(algorithm.collective)
    return rank, "io", index + (rank if buffer == share else 0)


def model(algorithm: Algorithm) -> tuple[bool, set[Race]]:
    """Whether it deadlocks, and its races."""
    Id = tuple[int, int, int]
    steps: dict[Id, Step] = {}
    before: dict[Id, list[Id]] = {}
    sends, receives = defaultdict(list), defaultdict(list)
    for rank, blocks in enumerate(algorithm.ranks):
        for b, block in enumerate(blocks):
            for i, step in enumerate(block.steps):
                steps[rank, b, i] = step
                before[rank, b, i] = [(rank, b, i - 1)] if i else []
                for other, least in step.after:
                    later = list(enumerate(blocks[other].steps))[least:]
                    first = next((j for j, s in later if s.publishes), -1)
                    before[rank, b, i].append((rank, other, first))
                if step.type in SENDS:
                    sends[rank, block.send].append((rank, b, i))
                if step.type in RECEIVES:
                    receives[block.receive, rank].append((rank, b, i))
    for connection, ends in receives.items():
        for send, receive in zip(sends[connection], ends, strict=True):
            before[receive].append(send)

    def touches(at: Id) -> list[tuple[str, bool]]:
        step = steps[at]
        read = [(step.source, False)] if step.type in READS else []
        return read + ([(step.destination, True)] if step.type in WRITES else [])

    def name(at: Id) -> str:
        rank, b, i = at
        return f"rank {rank} block {b} step {number(algorithm.ranks[rank][b], i)} {steps[at].type}"

    order = ancestors(before)
    found: set[Race] = set()
    layouts = list(itertools.compress((True, False), algorithm.layouts))
    for one, two in itertools.combinations(order, 2):
        if one in order[two] or two in order[one]:
            continue
        for layout, (x, w), (y, v) in itertools.product(layouts, touches(one), touches(two)):
            same = chunk(algorithm, layout, one[0], x) == chunk(algorithm, layout, two[0], y)
            if same and (w or v):
                found.add(
                    ("write-write" if w and v else "read-write", frozenset([name(one), name(two)]))
                )
    return len(order) < len(before), found


def all_pairs(collective: str) -> Algorithm:
    """Each of three ranks sums its own chunk in block 2, and an allreduce sends the sum back."""
    ranks = []
    for rank in range(3):
        peers = [peer for peer in range(3) if peer != rank]
        total = f"o{rank}" if collective == "allreduce" else "o0"
        blocks = [Block(p, p, [Step("s", f"i{p}"), Step("r", "i0", f"s{p}")]) for p in peers]
        add = [Step("cpy", f"i{rank}", total), Step("re", f"s{peers[0]}", total, [(0, 1), (1, 1)])]
        add.append(Step("re", f"s{peers[1]}", total))
        for block in blocks if collective == "allreduce" else []:
            block.steps += [Step("s", total, after=[(2, 2)]), Step("r", "i0", f"o{block.send}")]
        ranks.append([*blocks, Block(-1, -1, add)])
    return Algorithm(collective, (True, True), ranks)


def ring() -> Algorithm:
    """An allgather in which a second block must read the input before the first copies it."""
    ranks = []
    for rank in range(3):
        steps = [Step("s", "i0"), Step("rcs", "i0", f"o{(rank - 1) % 3}")]
        steps.append(Step("r", "i0", f"o{(rank + 1) % 3}"))
        own = [Step("cpy", "i0", "s0"), Step("cpy", "s0", f"o{rank}", [(0, 0)])]
        ranks.append([Block((rank + 1) % 3, (rank - 1) % 3, steps), Block(-1, -1, own)])
    return Algorithm("allgather", (True, True), ranks)


def mutants(algorithm: Algorithm) -> Iterator[Algorithm]:
    """Without each dependency, and without each `hasdep`, in turn."""
    for rank, blocks in enumerate(algorithm.ranks):
        for b, block in enumerate(blocks):
            for i, step in enumerate(block.steps):
                for k in range(len(step.after) + 1):
                    mutant = copy.deepcopy(algorithm)
                    changed = mutant.ranks[rank][b].steps[i]
                    if k < len(step.after):
                        del changed.after[k]
                    else:
                        changed.publishes = False
                    yield mutant


class MscclTest(ImportTest):
    def test_each_missing_dependency_gives_the_models_verdict(self) -> None:
        outcomes = set()
        for algorithm in (all_pairs("allreduce"), all_pairs("reducescatter"), ring()):
            self.assertEqual(model(algorithm), (False, set()))
            self.assert_clean(self.check(self.write("plan", to_xml(algorithm))))
            for mutant in mutants(algorithm):
                with self.subTest(to_xml(mutant)):
                    report = self.check(self.write("plan", to_xml(mutant)))
                    hangs, expected = model(mutant)
                    self.assertEqual(
                        ("deadlock" in kinds(report), races(report)), (hangs, expected)
                    )
                    self.assertEqual(report["verdict"] == "clean", not hangs and not expected)
                    outcomes.add((hangs, bool(expected)))
        self.assertLessEqual({(False, False), (False, True), (True, False)}, outcomes)

    def test_a_race_of_one_layout_is_reported_only_if_the_file_allows_it(self) -> None:
        algorithm = ring()
        algorithm.ranks[1][1].steps[1].after = []
        (finding,) = self.check(self.write("plan", to_xml(algorithm)))["findings"]
        self.assertEqual({op["place"] for op in finding["ops"]}, {"in place"})
        algorithm.layouts = (False, True)
        self.assert_clean(self.check(self.write("plan", to_xml(algorithm))))

    def test_the_report_speaks_of_steps_and_chunks_and_its_fix_works(self) -> None:
        self.write("plan", sample("allreduce.xml").replace('depid="0" deps="1"', 'depid="-1"'))
        text = self.racecheck("plan").stdout
        self.assertIn("read-write race on `rank 0 scratch`", text)
        self.assertRegex(text, r"read +rank 0 block 1 step 0 re +plan:11 +in place\n")
        self.assertIn("both touch chunks [0, 1)", text)
        self.assertIn('give rank 0 block 1 step 0 re the dependency depid="0" deps="1"\n', text)
        self.assertEqual(self.racecheck("fix", "plan", "--output=fixed").returncode, 0)

    def test_what_is_not_a_race(self) -> None:
        last = '<step s="2" type="r" srcbuf="i" srcoff="0" dstbuf="i" dstoff="0" cnt="1"'
        surplus = last + ' depid="-1" hasdep="0"/>' + last.replace('s="2"', 's="3"')
        for new, kind in [
            (surplus, "deadlock"),
            (last.replace('ff="0" c', 'ff="2" c'), "out-of-bounds"),
        ]:
            self.write("plan", sample("allreduce.xml").replace(last, new))
            self.assertEqual(kinds(self.check("plan")), {kind})

    def test_bad_files_are_refused_by_line_and_cause(self) -> None:
        self.assert_edits_refused(
            "allreduce.xml",
            [
                ('type="re"', 'type="ra"', 'file: line 11: unknown step type "ra"'),
                ('coll="allreduce"', 'coll="x"', 'line 2: unknown collective "x"'),
                ('inplace="1"', 'inplace="0"', "line 2: `inplace` and `outofplace` are both 0"),
                ('ngpus="2"', 'ngpus="3"', "line 2: `ngpus` is 3, but there are 2"),
                ('tb id="1"', 'tb id="2"', "line 10: <tb> has id 2, but none has id 1"),
                ('s="3"', 's="4"', "line 8: this is step 3 of its block"),
                ('depid="1"', 'depid="2"', "line 7: `depid` must be a whole number from -1 to 1"),
                (' cnt="1"', "", "line 5: <step> has no `cnt`"),
                (' cnt="1"', ' cnt="1" cnt="1"', "line 5: `cnt` is given twice"),
                (
                    ' cnt="1"',
                    ' cnt="2"',
                    "line 5: the step sends 2 chunks, but its partner on line 17",
                ),
                ('type="rrcs"', 'type="cpy"', "line 7: rank 1 has no step that receives"),
                ('type="s"', 'type="nop"', "line 5: a nop with no dependency"),
                ('s="2" type="s"', 's="2" type="nop"', "line 8: a step after a nop needs"),
                ('type="re"', 'type="s"', "line 11: the step sends, but its <tb> has send=-1"),
                ("</gpu>", "", "not valid XML"),
            ],
        )


if __name__ == "__main__":
    unittest.main()
