"""Tests the wheel's `racecheck run` on PyTorch programs. tools/test_torch runs this file.

The cases' expected findings are model-labelled.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import racecheck

HERE = Path(__file__).parent
CASES = {case.stem: case for case in sorted(HERE.glob("cases/*.py"))}
RANK_CASES = [name for name, case in CASES.items() if "# ranks:" in case.read_text()]
TORCHRUN = ["-m", "torch.distributed.run", "--master-addr=127.0.0.1", "--nproc-per-node=2"]
slow = pytest.mark.skipif("RACECHECK_ALL_TESTS" not in os.environ, reason="it is slow")


def expected_kind(name):
    return re.search(r"^# expect: (\S+)", CASES[name].read_text(), re.MULTILINE)[1]


def command(*words, **variables):
    return subprocess.run(
        [sys.executable, "-m", "racecheck", *map(str, words)],
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )


class Run:
    def __init__(self, folder, *arguments, flags=(), **variables):
        self.trace = folder / "trace.pb"
        self.result = command(
            *("run", "--virtual", "--devices=2", "--timeout=600", f"--trace={self.trace}", *flags),
            *("--format=json", f"--output={folder}/report.json", "--", sys.executable, *arguments),
            **variables,
        )
        assert (folder / "report.json").exists(), self.result.stdout
        self.report = racecheck.read_report(folder / "report.json")

    def findings_of(self, test):
        return [f for f in self.report.findings if any(test in (op.test or "") for op in f.ops)]


@pytest.fixture(scope="module")
def inside(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inside")
    return Run(folder, "-m", "pytest", "-q", "-p", "no:cacheprovider", HERE / "inside")


def assert_found(name, findings):
    errors = [f for f in findings if (f.severity, f.kind) == ("error", expected_kind(name))]
    assert errors, findings
    assert any(op.frames[0].file.endswith(f"{name}.py") for f in errors for op in f.ops)


def test_programs_get_right_values_and_all_is_checked(inside):
    assert re.search(r"^\d+ passed", inside.result.stdout, re.MULTILINE), inside.result.stdout
    assert inside.report.not_checked == ()
    assert [f for f in inside.report.findings if f not in inside.findings_of("-bad]")] == []
    assert inside.findings_of("test_values.py") == []


@pytest.mark.parametrize("name", sorted(CASES.keys() - RANK_CASES))
def test_case(inside, name):
    assert_found(name, inside.findings_of(f"[{name}-bad]"))
    assert inside.findings_of(f"[{name}-ok]") == []


@pytest.mark.parametrize(("op", "kind"), [("append", "write-write"), ("attend", "read-write")])
def test_an_engines_op_has_exact_pages(inside, op, kind):
    assert [(f.severity, f.kind) for f in inside.findings_of(f"[{op}-bad]")] == [("error", kind)]


@slow
def test_a_page_out_of_range_is_not_clean(tmp_path):
    script = "import test_engine_ops as t; t.TABLE[1][0] = 8; t.Batch().attend()"
    (reason,) = Run(tmp_path, "-c", script, PYTHONPATH=str(HERE / "inside")).report.not_checked
    assert "did not finish: index 8 is out of bounds" in reason


@slow
def test_an_unknown_tensor_of_an_engines_op_is_not_left_out(tmp_path):
    script = (
        "import test_engine_ops as t; x, result = t.random(2, 8), t.random(2, 4); "
        "t.ops.silu_and_multiply(result, x, x); result.cpu()"
    )
    reasons = Run(tmp_path, "-c", script, PYTHONPATH=str(HERE / "inside")).report.not_checked
    assert any("a call with `added` is not computed" in reason for reason in reasons)


@pytest.mark.parametrize(
    "phrase",
    [
        r"write +aten::fill_ +\S*row_slices.py:15 +device 0, stream first",
        r"both touch \[32, :\]",
        r"both touch \[:, 64\]",
        r"both touch \[:, :, 64, :\]",
        r"`heads( #\d)?` is float32\[32, 128\], allocated by `aten::zeros`",
        r"race on `0.weight`",
        r"fix: make `consumer` wait for `producer` after `aten::fill_` .* with `wait_stream`",
        r"fix: call `record_stream` on the tensor with `side`",
        r"and call its `synchronize\(\)` before `host read` \(\S*download_read_early.py:15",
        r"fix: in the graph's capture, make the second op's stream wait .* with `wait_stream`",
        r"`staging( #\d)?` is int64\[1024\], allocated by `aten::pin_memory` \(\S*reuse.py:10",
        r"`tokens( #\d)?` is int64\[8\], allocated by `aten::to` \(\S*download_read_early.py:11",
        r"use-after-free of `static_in",
        r"hint: a graph holds only the address",
        r"fix: make the second `own` wait for the first `own`",
        r"hint: put `tl.debug_barrier\(\)` between them",
        r"in the test \S*test_cases.py::test_case\[missing_wait-bad\]",
        r"note: cuDNN was turned off",
    ],
)
def test_text_speaks_pytorch(inside, phrase):
    assert re.search(phrase, command(inside.trace).stdout)


def test_a_race_inside_a_triton_kernel_is_shown_once_at_its_lines(inside):
    (finding,) = inside.findings_of("[triton_missing_barrier-bad]")
    assert sorted(op.frames[0].line for op in finding.ops) == [16, 19]
    assert [op.frames[1].line for op in finding.ops] == [25, 25]


@slow
def test_tritons_advice_needs_no_source_file(tmp_path):
    script = tmp_path / "gone.py"
    source = CASES["triton_missing_barrier"].read_text()
    script.write_text(source + "__import__('os').remove(__file__)\n")
    run = Run(tmp_path, script, "bad", TRITON_CACHE_DIR=str(tmp_path / "cache"))
    assert "`tl.debug_barrier()`" in command(run.trace).stdout


def test_junit_names_the_test(inside):
    junit = command(inside.trace, "--format=junit").stdout
    assert re.search(r'name="\S*test_case\[row_slices-bad\]: aten::fill_ ', junit)


def test_api_checks_a_trace(inside, tmp_path):
    assert racecheck.check(inside.trace).findings == inside.report.findings
    with pytest.raises(racecheck.Error, match="missing.pb"):
        racecheck.check(tmp_path / "missing.pb")


def test_api_refuses_other_json(tmp_path):
    (tmp_path / "other.json").write_text("{}")
    with pytest.raises(ValueError, match="other.json is no JSON report.*verdict"):
        racecheck.read_report(tmp_path / "other.json")


def test_users_sitecustomize_still_runs(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("WORD = 'theirs'\n")
    script = "import sitecustomize; print(sitecustomize.WORD)"
    run = Run(tmp_path, "-c", script, PYTHONPATH=str(tmp_path))
    assert "theirs" in run.result.stdout.splitlines()


def test_an_index_out_of_range_is_not_clean(tmp_path):
    script = "import torch; torch.zeros(4).cuda()[torch.tensor([1, 4]).cuda()] = 1"
    (reason,) = Run(tmp_path, "-c", script).report.not_checked
    assert re.search(r"`aten::index\w+` .* did not finish: index 4 is out of bounds", reason)


@slow
def test_what_the_device_lacks_is_refused_and_not_clean(tmp_path):
    run = Run(tmp_path, HERE / "models/unsupported.py")
    assert run.result.stdout.count("refused ") == 19
    assert "then 128.0" in run.result.stdout
    assert any("ncclCommGrow is not modelled" in reason for reason in run.report.not_checked)


@slow
def test_torch_compile_may_replay_for_a_new_model_at_the_same_addresses(tmp_path):
    run = Run(tmp_path, HERE / "models/reloaded.py")
    assert run.report.is_clean, run.result.stdout


@slow
def test_a_group_shrinks(tmp_path):
    three_ranks = [*TORCHRUN[:-1], "--nproc-per-node=3"]
    run = Run(tmp_path, *three_ranks, HERE / "models/shrink.py", flags=["--devices=3"])
    assert run.report.is_clean, run.result.stdout


@slow
def test_a_forked_worker_has_its_own_frames_alone(tmp_path):
    script = tmp_path / "parent.py"
    script.write_text(
        "import multiprocessing, runpy, torch\n"
        f"arguments = ({str(CASES['missing_wait'])!r},)\n"
        "context = multiprocessing.get_context('fork')\n"
        "worker = context.Process(target=runpy.run_path, args=arguments)\n"
        "worker.start()\n"
        "worker.join()\n"
    )
    (finding,) = Run(tmp_path, script, "bad").report.findings
    assert [Path(frame.file).name for frame in finding.ops[0].frames] == ["missing_wait.py"]


def test_an_overrun_into_the_next_tensor_is_not_clean(tmp_path):
    script = tmp_path / "overrun.py"
    text = CASES["triton_overrun"].read_text().replace("128", "256")
    tensor = 'scores = torch.zeros(128, device="cuda")\n'
    script.write_text(re.sub("scores = .*\n", f"{tensor}neighbour = scores + 1\n", text))
    (reason,) = Run(tmp_path, script, "bad").report.not_checked
    assert re.search("`fill` .* may overrun a tensor", reason)


def test_run_goes_on_without_a_compiler(tmp_path):
    run = Run(tmp_path, CASES["missing_wait"], "bad", CXX="absent", XDG_CACHE_HOME=str(tmp_path))
    assert any("could not load" in note and "no `absent`" in note for note in run.report.notes)
    assert any("ran without its adapter" in note for note in run.report.notes)
    assert [finding.severity for finding in run.report.findings] == ["warning"]


@slow
@pytest.mark.parametrize("name", ["missing_record_stream", "row_slices"])
def test_expandable_segments(tmp_path, name):
    setting = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
    assert_found(name, Run(tmp_path, CASES[name], "bad", **setting).report.findings)
    assert Run(tmp_path, CASES[name], "ok", **setting).report.is_clean


@slow
@pytest.mark.parametrize("name", RANK_CASES)
def test_ranks(tmp_path, name):
    findings = Run(tmp_path, *TORCHRUN, CASES[name], "bad").report.findings
    assert_found(name, findings)
    assert name != "all_reduce_no_wait" or "`work.wait()`" in findings[0].fixes[0]
    assert Run(tmp_path, *TORCHRUN, CASES[name], "ok").report.is_clean


@slow
@pytest.mark.parametrize(
    ("launcher", "fault", "phrase"),
    [
        ([], "skip", "never runs layer 2"),
        ([], "moved", "never runs layer 2"),
        (TORCHRUN, "skip", "never runs layer 2"),
        (TORCHRUN, "gap", "leaves layer 2 with no stage"),
    ],
)
def test_layers_come_from_modules(tmp_path, launcher, fault, phrase):
    script = HERE / "models/split.py"
    assert phrase in command(Run(tmp_path, *launcher, script, fault).trace).stdout
    assert Run(tmp_path, *launcher, script, "none").report.is_clean


def verify(*flags, words=()):
    script = [sys.executable, HERE / "models/boundary.py", *words]
    return command("verify", "--virtual", "--runs=1", *flags, "--", *script)


def test_a_split_is_the_same_unless_its_boundary_rounds():
    same = verify("--devices=1,2")
    assert same.returncode == 0, same.stdout
    rounded = verify("--devices=1,2", words=["half"])
    assert rounded.returncode == 1, rounded.stdout
    assert "cause: rounding at a stage's boundary" in rounded.stdout


@slow
def test_labelled_rows_follow_a_request_through_its_batch():
    result = verify("--vary=n=1,3", words=["batch={n}"])
    assert result.returncode == 0, result.stdout
    assert "only the rows that they share" in result.stdout


@slow
def test_the_adapter_hashes_tensors_as_it_does_on_a_gpu(tmp_path):
    for name, shift in (("a", 0), ("b", 0), ("c", 1)):
        (tmp_path / name).mkdir()
        Run(
            tmp_path / name,
            HERE / "models/boundary.py",
            f"shift={shift}",
            RACECHECK_DIGESTS="tensors",
        )
    alike = command("diff", tmp_path / "a/trace.pb", tmp_path / "b/trace.pb")
    assert alike.returncode == 3, alike.stdout
    shifted = command("diff", tmp_path / "a/trace.pb", tmp_path / "c/trace.pb")
    assert shifted.returncode == 1, shifted.stdout
    assert "the runs part at `aten::mul`: it is the first op to read different" in shifted.stdout
