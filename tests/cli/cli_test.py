#!/usr/bin/env python3
"""What check, fix and why tell a person, through the shipped binary."""

import json
import signal
import subprocess
import tempfile
import time
import unittest
from pathlib import Path
from typing import Any

RACECHECK = Path("cli/racecheck").absolute()
CORPUS = Path("tests/corpus/traces").absolute()

TWO_STREAMS = """
queue { id: 1 name: "copy" device: 0 }
queue { id: 2 name: "compute" device: 0 }
buffer { id: 1 name: "hidden" size: 4096 }
"""


def op(name: str, queue: int, mode: str, offset: int = 0, extra: str = "") -> str:
    access = f"access {{ mode: {mode} buffer: 1 offset: {offset} size: 64 }}"
    return f'op {{ name: "{name}" queue: {queue} {access} {extra} }}\n'


def run(*words: object) -> "subprocess.CompletedProcess[str]":
    command = [str(word) for word in (RACECHECK, *words)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def report(*words: object) -> Any:
    return json.loads(run(*words, "--format=json").stdout)


def identities(findings: list[Any]) -> list[Any]:
    return sorted((f["kind"], sorted(op["name"] for op in f["ops"])) for f in findings)


class CliTest(unittest.TestCase):
    def setUp(self) -> None:
        self.scratch = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def save(self, text: str, name: str = "trace.txtpb") -> Path:
        path = self.scratch / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, encoding="utf-8")
        return path

    def test_a_finding_says_where_what_and_how_often(self) -> None:
        text = """
            queue { id: 1 name: "copy" device: 1 }
            queue { id: 2 name: "compute" device: 1 }
            site { id: 1 name: "reserve" frame { file: "pool.cc" line: 7 } }
            site { id: 2 name: "embedded" frame { file: "pipeline.cc" line: 61 } }
            site { id: 3 name: "copy_boundary" frame { file: "pipeline.cc" line: 88 } }
            site { id: 4 name: "rms_norm" frame { file: "layer.cc" line: 41 } }
            buffer { id: 1 name: "hidden" size: 4096 device: 1 }
            op { site: 1 queue: 1 alloc: 1 }
        """
        for step in range(1000):
            text += f"""
                op {{ site: 2 queue: 1 record: 1 }}
                op {{ queue: 2 wait: 1 }}
                op {{ site: 3 queue: 1 step: {step}
                     access {{ mode: WRITE buffer: 1 offset: 256 size: 64 count: 8 stride: 128 }} }}
                op {{ site: 4 queue: 2 step: {step} layer: 12
                     access {{ mode: READ buffer: 1 offset: 32 size: 64 count: 8 stride: 128 }} }}
                op {{ queue: 1 join {{ queue: 2 }} }}
            """
        self.assertEqual(
            run(self.save(text)).stdout,
            "error: read-write race on `hidden` (device 1), 1,000 times\n"
            "  write  copy_boundary  pipeline.cc:88  device 1, stream copy     step 0\n"
            "  read   rms_norm       layer.cc:41     device 1, stream compute  step 0, layer 12\n"
            "  both touch rows [2, 8), byte columns [32, 64) at 128 bytes a row;"
            " last ordered by event `embedded` (pipeline.cc:61)\n"
            "  `hidden` has 4,096 bytes, allocated by `reserve` (pool.cc:7)\n"
            "  fix: record an event on `copy` after copy_boundary,"
            " and wait for it on `compute` before rms_norm;"
            " wait for the `copy_boundary` of the same iteration\n"
            "\n"
            "1 error, 0 warnings in 5,001 ops on 2 queues (100% exact footprints)\n",
        )

    def test_a_hand_off_that_was_only_observed_says_what_would_settle_it(self) -> None:
        result = report(CORPUS / "observed_hand_off.txtpb")
        (finding,) = result["findings"]
        self.assertIn("no synchronisation between the host threads", finding["possible_because"])
        self.assertIn("`racecheck_release_flag`", result["not_checked"][0])
        self.assertEqual(result["fixes"], [])

    def test_an_error_shows_an_occurrence_that_observed_order_does_not_explain(self) -> None:
        text = (CORPUS / "observed_hand_off.txtpb").read_text()
        text += op("fill", 3, "WRITE", extra="issuer: 1 step: 7")
        (finding,) = report(self.save(text))["findings"]
        self.assertEqual(finding["severity"], "error")
        shown = [(each["name"], each.get("step")) for each in finding["ops"]]
        self.assertEqual(shown, [("use", None), ("fill", 7)])

    def test_the_share_of_exact_footprints_leaves_out_host_accesses(self) -> None:
        text = 'site { id: 1 name: "store" host_access: true } op { queue: 1 opaque: true }'
        text += "op { site: 1 queue: 1 access { mode: WRITE size: 8 } }" * 9
        self.assertIn("(0% exact footprints, 1 opaque)", run(self.save(TWO_STREAMS + text)).stdout)

    def test_atomics_say_their_scopes_and_no_made_up_count(self) -> None:
        scopes = run(CORPUS / "atomic_scopes.bad.txtpb").stdout
        self.assertIn("atomic only within device 0, and the second throughout the system", scopes)
        add = "atomic { op: ADD type: F32 addends: 4294967295 }"
        text = run(self.save(f"op {{ access {{ mode: ATOMIC size: 4 {add} }} }}")).stdout
        self.assertIn("it adds an unknown number of floats", text)

    def test_one_wait_serves_every_race_that_it_can(self) -> None:
        writes = "".join(op(f"write{i}", 1, "WRITE", 64 * i) for i in range(5))
        reads = "".join(op(f"read{i}", 2, "READ", 64 * i) for i in range(5))
        result = report(self.save(TWO_STREAMS + writes + reads))
        self.assertEqual([f["fixes"] for f in result["findings"]], [[0]] * 5)
        (fix,) = result["fixes"]
        self.assertEqual((fix["after"]["name"], fix["before"]["name"]), ("write4", "read0"))

    def test_the_root_cause_leads_what_its_fix_removes(self) -> None:
        findings = report(CORPUS / "pool_block_recycled.bad.txtpb")["findings"]
        self.assertEqual([f["kind"] for f in findings], ["use-after-free", "read-write"])
        self.assertEqual([f["fixes"] for f in findings], [[0], [0]])

    def test_a_fix_goes_against_the_file_where_it_must(self) -> None:
        tagged = "access { mode: %s buffer: 1 size: 64 tag: %d }"
        cases = {
            "free": TWO_STREAMS + 'op { name: "waits" queue: 1 free: 1 }' + op("first", 2, "READ"),
            "alloc": TWO_STREAMS
            + op("waits", 2, "WRITE")
            + 'op { name: "first" queue: 1 alloc: 1 }',
            "unwritten": TWO_STREAMS.replace("4096", "4096 uninitialized: true")
            + op("waits", 2, "READ")
            + op("first", 1, "WRITE"),
            "overwritten": TWO_STREAMS
            + f'op {{ name: "waits" queue: 1 {tagged % ("WRITE", 2)} }}'
            + f'op {{ name: "first" queue: 2 {tagged % ("READ", 1)} }}',
        }
        for name, text in cases.items():
            with self.subTest(name):
                result = report("fix", self.save(text), "--output", self.scratch / "fixed")
                self.assertEqual(result["findings"], [])
                (fix,) = result["fixes"]
                self.assertEqual((fix["after"]["name"], fix["before"]["name"]), ("first", "waits"))

    def test_a_wait_for_a_later_op_says_to_issue_that_first(self) -> None:
        text = TWO_STREAMS + 'op { name: "release" queue: 1 free: 1 }' + op("use", 2, "READ")
        (fix,) = report(self.save(text))["fixes"]
        self.assertTrue(fix["message"].startswith("issue release after use; then record"), fix)

    def test_no_fix_puts_an_op_before_the_allocation_of_its_buffer(self) -> None:
        names = """
            queue { id: 1 name: "a" device: 0 } queue { id: 2 name: "b" device: 0 }
            site { id: 1 name: "cudaMalloc" }
            buffer { id: 1 name: "old" size: 64 address: 4096 uninitialized: true }
        """
        read = op("read_old", 1, "READ")
        both = "access { mode: WRITE buffer: 1 size: 64 } access { mode: READ buffer: 2 size: 64 }"
        fill = f'op {{ name: "fill" queue: 2 {both} }}'
        reuse = 'op { name: "fill" queue: 2 access { mode: WRITE buffer: 2 size: 64 } }'
        new = "buffer { id: 2 size: 64 %s }"
        cases = {
            "alloc": new % "" + read + "op { queue: 2 alloc: 2 }" + fill,
            "declared": read + new % "" + fill,
            "call": new % "site: 1" + read + "op { site: 1 }" + fill,
            "address": new % "site: 1 address: 4096" + read + reuse,
        }
        for name, text in cases.items():
            with self.subTest(name):
                fixes = report(self.save(names + text))["fixes"]
                waits = [(fix["after"]["name"], fix["before"]["name"]) for fix in fixes]
                self.assertEqual(waits, [("read_old", "fill")])

    def test_no_fix_orders_kernels_that_may_wait_for_each_other(self) -> None:
        def kernel(name: str, queue: int, *accesses: str) -> str:
            listed = " ".join(f"access {{ buffer: 1 size: 4 {each} }}" for each in accesses)
            return f'op {{ name: "{name}" queue: {queue} {listed} }}'

        ticket = "mode: ATOMIC atomic { op: ADD type: I32 returns: true }"
        left = kernel("left", 1, "mode: WRITE", "mode: READ offset: 8")
        right = kernel("right", 2, "mode: WRITE offset: 8", "mode: READ")
        cases = {
            "flags": left + right,
            "tickets": kernel("left", 1, ticket) + kernel("right", 2, ticket),
            "word": kernel("left", 1, "mode: READ_WRITE") + kernel("right", 2, "mode: READ_WRITE"),
            "by the way": left + op("after", 1, "WRITE", 64) + op("before", 2, "READ", 64) + right,
        }
        for name, text in cases.items():
            with self.subTest(name):
                (finding,) = [
                    each
                    for each in report(self.save(TWO_STREAMS + text))["findings"]
                    if each["ops"][0]["name"] == "left"
                ]
                self.assertEqual(finding["fixes"], [])
                self.assertIn("would then hang", finding["advice"])
        opaque = "op { queue: 1 opaque: true } op { queue: 2 opaque: true }"
        self.assertEqual(report(self.save(TWO_STREAMS + opaque))["fixes"], [])
        workspace = op("left", 1, "READ_WRITE") + op("right", 2, "READ_WRITE")
        data = (left + right).replace("size: 4", "size: 512").replace("offset: 8", "offset: 512")
        for text in (workspace, data):
            self.assertEqual(len(report(self.save(TWO_STREAMS + text))["fixes"]), 1)
        ranks = TWO_STREAMS.replace("device: 0", "device: 1", 1) + data.replace("right", "left")
        self.assertEqual(report(self.save(ranks))["fixes"], [])

    def test_a_missing_exit_barrier_holds_back_the_next_call(self) -> None:
        def rank(number: int) -> list[str]:
            ops = []
            for call in range(3):
                both = "access { mode: READ buffer: 1 size: 128 }"
                own = f"access {{ mode: WRITE buffer: 1 offset: {64 * number} size: 64 }}"
                ops.append(f'name: "stage" {own} signal: "full" round: {call}')
                ops.append(f'name: "sum" {both} await {{ key: "full" count: 2 }} round: {call}')
            return ops

        # Each rank's calls are listed whole, so file order alone would put a stage before a sum.
        eager = "".join(f"op {{ queue: {r + 1} {op} }}" for r in (0, 1) for op in rank(r))
        replayed = ""
        for r in (0, 1):
            ops = (f"op {{ id: {i + 1} after: [{i or ''}] {op} }}" for i, op in enumerate(rank(r)))
            replayed += f"graph {{ id: {r + 1} {' '.join(ops)} }}"
            replayed += f"op {{ queue: {r + 1} launch: {r + 1} }}"
        for text in (eager, replayed):
            result = report("fix", self.save(TWO_STREAMS + text), "--output", self.scratch / "out")
            self.assertEqual(result["verdict"], "clean")
            fixes = [(fix["after"]["name"], fix["before"]["name"]) for fix in result["fixes"]]
            self.assertEqual(fixes, [("sum", "stage")])

    def test_a_wait_issued_too_early_leads_and_sets_the_direction(self) -> None:
        text = (
            TWO_STREAMS
            + 'op { name: "wait" queue: 2 wait: 1 }'
            + op("consume", 2, "READ")
            + op("produce", 1, "WRITE")
            + 'op { name: "record" queue: 1 record: 1 }'
        )
        result = report(self.save(text))
        self.assertEqual(
            [f["kind"] for f in result["findings"]], ["unrecorded-event", "read-write"]
        )
        self.assertIn("likely cause", result["findings"][1]["details"][-1])
        self.assertEqual(
            [fix["message"] for fix in result["fixes"]],
            ["issue record before wait, so that the wait takes effect"],
        )

    def test_a_wait_long_before_a_race_is_not_blamed(self) -> None:
        idle = "op { queue: 2 wait: 1 }\n" + "op { queue: 2 }\n" * 100
        result = run(self.save(TWO_STREAMS + idle + op("a", 1, "WRITE") + op("b", 2, "READ")))
        self.assertTrue(result.stdout.startswith("error: read-write"), result.stdout)
        self.assertNotIn("likely cause", result.stdout)

    def test_an_error_is_never_folded_under_a_warning(self) -> None:
        opaque = 'op { name: "vendor" queue: 1 opaque: true }\n'
        result = run(self.save(TWO_STREAMS + op("a", 1, "WRITE") + opaque + op("b", 2, "READ")))
        self.assertTrue(result.stdout.startswith("error: read-write"), result.stdout)
        self.assertIn("warning", result.stdout)

    def test_a_peers_first_write_goes_before_the_read(self) -> None:
        names = 'queue { id: 1 } buffer { id: 1 size: 64 shared { key: "inbox" } }'
        self.save(names + "op { queue: 1 }" * 3 + op("push", 1, "WRITE"), "job/0")
        last = self.save("header { process: 1 }" + names + op("consume", 1, "READ"), "job/1")
        (fix,) = report(last.parent)["fixes"]
        self.assertEqual((fix["after"]["name"], fix["before"]["name"]), ("push", "consume"))

    def test_a_memory_budget_ends_in_a_verdict(self) -> None:
        # Each launch holds its ops for a signal that never comes.
        held = (
            'graph { id: 1 op { id: 1 await { key: "never" } }' + " op { after: 1 }" * 200 + "}\n"
        )
        launches = held + "op { launch: 1 }\n" * 50_000
        race = TWO_STREAMS + op("a", 1, "WRITE") + op("b", 2, "WRITE")
        nested = "".join(
            f"graph {{ id: {i + 1} " + f"op {{ launch: {i} }} " * 200 + "}\n" for i in (1, 2)
        )
        for text, verdict, words in [
            (launches, "incomplete", "only the first"),
            (race + launches, "findings", "only the first"),
            (held + nested + "op { launch: 3 }", "incomplete", "no room"),
        ]:
            with self.subTest(verdict=verdict, words=words):
                result = report("--max-memory=128M", self.save(text))
                self.assertEqual(result["verdict"], verdict)
                self.assertIn(words, result["not_checked"][0])
        self.assertEqual(run("--max-memory=0.25GiB", self.save(race)).returncode, 1)
        for size in ("1M", "lots", "-1G", "4X"):
            result = run(f"--max-memory={size}", self.save(race))
            self.assertEqual(result.returncode, 2)
            self.assertIn(size, result.stderr)

    def test_retiring_state_does_not_cost_a_budget_its_findings(self) -> None:
        # The host waits for one stream, while the other touches ever new bytes.
        lines = ['header { rooted: true } queue { id: 3 name: "host" }', TWO_STREAMS]
        lines += [
            op(name, queue, "WRITE", extra="issuer: 3") for name, queue in (("a", 1), ("b", 2))
        ]
        for i in range(20_000):
            rows = (
                f"access {{ mode: WRITE offset: {(i * 16 + j) * 64} size: 8 }}" for j in range(16)
            )
            lines.append(f"op {{ queue: 1 issuer: 3 {' '.join(rows)} }}")
            if i % 100 == 0:
                lines.append("op { queue: 2 issuer: 3 } op { queue: 3 join { queue: 2 } }")
        trace = self.save("\n".join(lines))
        for size in ("80M", "90M", "100M"):
            self.assertEqual(report(f"--max-memory={size}", trace)["verdict"], "findings", size)

    def test_a_zstd_window_past_the_budget_is_not_called_damage(self) -> None:
        # A frame with a window of 128 MiB, and one raw block.
        text = op("a", 0, "WRITE").encode()
        block = (len(text) << 3 | 1).to_bytes(3, "little") + text
        names = b"buffer { id: 1 size: 64 }"
        first = (len(names) << 3).to_bytes(3, "little") + names
        trace = self.scratch / "trace.zst"
        trace.write_bytes(b"\x28\xb5\x2f\xfd\x00\x88" + first + block)
        self.assertEqual(run(trace).returncode, 0)
        self.assertEqual(report("--max-memory=64M", trace)["verdict"], "incomplete")

    def test_a_pipe_that_cannot_be_kept_is_named_as_the_reason_for_no_fix(self) -> None:
        text = TWO_STREAMS + op("a", 1, "WRITE") + op("b", 2, "WRITE") + "op {}\n" * 100_000
        result = subprocess.run(
            [RACECHECK, "-"],
            input=text,
            env={"TMPDIR": str(self.scratch / "missing")},
            capture_output=True,
            text=True,
            check=False,
        )
        self.assertEqual(result.returncode, 1, result.stderr)
        self.assertIn("missing", result.stdout)

    def test_a_lone_file_of_a_later_process_is_incomplete(self) -> None:
        self.assertEqual(run(self.save("header { process: 3 } op {}")).returncode, 3)

    def test_why_sees_the_op_on_every_queue(self) -> None:
        uses = op("use", 2, "READ") + op("use", 1, "READ")
        for last in ("free: 1", ""):
            trace = self.save(TWO_STREAMS + uses + f'op {{ name: "end" queue: 1 {last} }}')
            why = report("why", trace, "use", "end")
            self.assertEqual((why["ordered"], why["first"]["queue"]), (False, "compute"))

    def test_an_output_that_would_mislead_or_destroy_is_refused(self) -> None:
        trace = self.save("op {}", "job/0")
        notes = self.save("how to write a racecheck baseline 1 day", "notes")
        for words in (
            ("fix", trace, "--output", self.scratch / "plan.xml"),
            (trace.parent, "--output", trace.parent / "report.txt"),
            (trace, "--write-baseline", notes),
        ):
            self.assertEqual(run(*words).returncode, 2, words)

    def test_no_older_report_survives_a_refusal(self) -> None:
        trace, bad = self.save("op {}"), self.save("op { queue: 9 }", "bad.txtpb")
        main, also = self.scratch / "report", self.scratch / "also"
        outputs = ["--output", main, f"--also=json:{also}"]
        for words in (
            [bad, *outputs],
            [self.scratch / "missing", *outputs],
            outputs,
            ["--no-such-flag", trace, *outputs],
            ["chek", trace, *outputs],
            [trace, "--baseline=missing", *outputs],
            ["diff", trace, bad, *outputs],
            ["run", "--timeout=soon", *outputs, "--", "true"],
            ["verify", *outputs, "--", "false"],
            ["confirm", *outputs, "--", "false"],
        ):
            with self.subTest(words):
                self.assertEqual(run(trace, *outputs).returncode, 0)
                self.assertEqual(run(*words).returncode, 2)
                self.assertEqual((main.exists(), also.exists()), (False, False))

    def test_an_interruption_leaves_no_older_report_but_keeps_the_baseline(self) -> None:
        trace = self.save(TWO_STREAMS + op("a", 1, "WRITE") + op("b", 2, "WRITE"))
        output, baseline = self.scratch / "report", self.scratch / "baseline"
        flags = [f"--output={output}", f"--write-baseline={baseline}"]
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGKILL):
            run(trace, *flags)
            known = baseline.read_text()
            with subprocess.Popen([RACECHECK, "-", *flags], stdin=subprocess.PIPE) as waiting:
                deadline = time.monotonic() + 20
                while output.exists() and time.monotonic() < deadline:
                    time.sleep(0.01)
                waiting.send_signal(number)
                waiting.wait()
            self.assertEqual((output.exists(), baseline.read_text()), (False, known))

    def test_an_input_is_never_taken_for_an_older_report(self) -> None:
        trace = self.save("op {}", "job/0")
        known = self.save("racecheck baseline 1", "known")
        for words in (
            [trace, f"--output={trace}"],
            [trace.parent, f"--also=json:{trace}"],
            ["--output", trace],
            [trace, f"--baseline={known}", f"--output={known}"],
            [trace, "--write-baseline", known, f"--output={known}"],
        ):
            with self.subTest(words):
                self.assertEqual(run(*words).returncode, 2)
                self.assertTrue(trace.exists() and known.exists())

    def test_no_older_trace_survives_a_refusal(self) -> None:
        trace = self.save("op {}", "kept.pb")
        self.assertEqual(run("run", f"--trace={trace}", "--nope", "--", "true").returncode, 2)
        self.assertFalse(trace.exists())

    def test_no_older_folder_survives_a_refusal_unless_it_holds_something_else(self) -> None:
        job = self.save("op { queue: 9 }", "job/0").parent
        out = self.scratch / "out"
        for words, name in (
            (["run", f"--trace={out}", "--", "./absent"], "process-0.pb"),
            (["fix", job, "--output", out], "0"),
            (["import", job, "--output", out, "--nope"], "0"),
            (["witness", job, "--output", out], "race1a.schedule"),
        ):
            with self.subTest(words):
                older, notes = self.save("op {}", f"out/{name}"), self.save("mine", "out/notes")
                self.assertEqual(run(*words).returncode, 2)
                self.assertTrue(older.exists() and notes.exists())
                notes.unlink()
                self.assertEqual(run(*words).returncode, 2)
                self.assertEqual(list(out.iterdir()), [])

    def test_a_folder_of_inputs_or_of_other_files_is_not_emptied(self) -> None:
        trace = self.save("op { queue: 9 }", "job/0")
        copy = self.save("not a trace", "copy/0")
        for kept in (trace, copy):
            self.assertEqual(run("fix", trace.parent, "--output", kept.parent).returncode, 2)
            self.assertTrue(kept.exists())

    def test_a_lone_input_takes_no_file_in_a_folder_for_its_older_output(self) -> None:
        trace, namesake = self.save("op {}", "run.txtpb"), self.save("op {}", "out/run.txtpb")
        self.assertEqual(run("fix", trace, "--output", namesake.parent).returncode, 2)
        self.assertTrue(namesake.exists())

    def test_every_launcher_stops_all_that_a_program_started(self) -> None:
        pid = self.scratch / "pid"
        for command, status in (("run", 3), ("verify", 2), ("confirm", 2)):
            with self.subTest(command):
                script = f"sleep 600 & echo $! >{pid}; wait"
                ended = run(command, "--timeout=1", "--", "sh", "-c", script)
                self.assertEqual(ended.returncode, status)
                self.assertIn("was stopped after 1 s", ended.stdout + ended.stderr)
                self.assertFalse(Path("/proc", pid.read_text().strip()).exists())

    def test_a_programs_own_output_flag_removes_nothing(self) -> None:
        model = self.save("weights", "model.bin")
        self.assertEqual(run("run", "./train", "--epochs", "3", "--output", model).returncode, 2)
        self.assertTrue(model.exists())
        model.chmod(0o755)
        self.assertEqual(run("run", "--output", model).returncode, 2)
        self.assertTrue(model.exists())

    def test_fix_writes_a_trace_with_just_the_findings_that_have_no_fix(self) -> None:
        cured = 0
        for case in sorted(CORPUS.glob("*.bad*")):
            with self.subTest(case.name):
                findings = report(case)["findings"]
                output = self.scratch / case.name.replace(".txtpb", ".pb")
                fixing = run("fix", case, "--output", output)
                self.assertEqual(output.is_dir(), case.is_dir())
                self.assertEqual(fixing.returncode, run(output).returncode)
                left = identities(report(output)["findings"])
                self.assertEqual(left, identities([f for f in findings if not f["fixes"]]))
                # No order between launches mends a race of their phases.
                if not case.name.startswith("phase"):
                    self.assertFalse({kind for kind, _ in left} & {"read-write", "write-write"})
                cured += len(findings) - len(left)
        self.assertGreater(cured, 40)

    def test_fix_keeps_a_cut_trace_cut_and_never_overwrites_its_input(self) -> None:
        trace = self.save((CORPUS / "cut_trace_with_race.txtpb").read_text())
        for name in ("fixed.pb", "fixed.txtpb", "fixed.pb.zst"):
            run("fix", trace, "--output", self.scratch / name)
            self.assertEqual(report(self.scratch / name)["verdict"], "incomplete")
        refused = run("fix", trace, "--output", trace)
        self.assertEqual(refused.returncode, 2)
        self.assertIn("overwrite", refused.stderr)
        self.assertEqual(run("fix", trace).returncode, 2)

    def test_why_follows_signals_collectives_and_launches(self) -> None:
        cases = [
            ("signal_undercounted.ok.txtpb", "write_low", "consume", "signal"),
            ("broadcast_is_no_barrier.bad.txtpb", "write_settings", "read_settings", "collective"),
            ("graph_outlives_workspace.bad.txtpb", "prefill_g", "^free", "join"),
        ]
        for case, first, second, via in cases:
            with self.subTest(case):
                why = report("why", CORPUS / case, first, second)
                self.assertTrue(why["ordered"])
                self.assertIn(via, [link["via"] for link in why["chain"]])
                self.assertEqual(why["chain"][0]["from"], why["first"])
                self.assertEqual(why["chain"][-1]["to"], why["second"])

    def test_why_shows_where_the_order_breaks_off(self) -> None:
        diamond = CORPUS / "diamond.bad.txtpb"
        why = report("why", diamond, "b", "c")
        self.assertFalse(why["ordered"])
        self.assertEqual(why["chain"][0]["from"]["name"], "a")
        self.assertEqual(run("why", diamond, "b", "c").returncode, 1)
        self.assertEqual(run("why", diamond, "d", "a").stdout.splitlines()[0], "a precedes d")
        for bad in ("nothing", "("):
            self.assertEqual(run("why", diamond, "a", bad).returncode, 2)

    def test_the_order_of_a_jobs_files_changes_no_byte(self) -> None:
        files = sorted((CORPUS / "allreduce_tree_no_exit.bad").iterdir())
        forward = run(*files)
        self.assertEqual(forward.returncode, 1)
        self.assertEqual(forward.stdout, run(*reversed(files)).stdout)

    def test_a_process_that_died_before_its_header_is_cut_and_no_duplicate(self) -> None:
        self.save("header { process: 0 process_count: 2 } op {}", "job/0")
        result = report(self.save("", "job/1").parent)
        self.assertEqual(result["verdict"], "incomplete")
        self.assertIn("process 1 is cut short", result["not_checked"][0])

    def test_two_processes_that_claim_one_rank_are_named(self) -> None:
        call = 'collective { call { kind: ALL_REDUCE communicator: "tp" ranks: 2 rank: 0 } }'
        for process in (0, 1):
            self.save(f"header {{ process: {process} }} op {{ {call} }}", f"job/{process}")
        self.assertIn("processes 0 and 1 both call as rank 0", run(self.scratch / "job").stdout)

    def test_a_hung_job_gives_each_ranks_call_and_wait(self) -> None:
        for rank, count in enumerate((8, 8, 9)):
            call = f'kind: ALL_REDUCE communicator: "tp" ranks: 3 rank: {rank} count: {count}'
            self.save(
                f"""header {{ process: {rank} process_count: 3 streamed: true }}
                queue {{ id: 1 name: "main" }} queue {{ id: 2 name: "comm" device: {rank} }}
                op {{ name: "sum" queue: 2 issuer: 1 collective {{ call {{ {call} }} }} }}
                op {{ name: "sync" queue: 1 join {{ queue: 2 }} }}""",
                f"job/{rank}",
            )
        text = run(self.scratch / "job").stdout
        self.assertIn("ranks 0-1 call ALL_REDUCE of 8", text)
        self.assertIn("rank 2 calls ALL_REDUCE of 9", text)
        for rank in range(3):
            self.assertIn(f"process {rank}, thread main: `sync` waits for `comm`", text)


if __name__ == "__main__":
    unittest.main()
