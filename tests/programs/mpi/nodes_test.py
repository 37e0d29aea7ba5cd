#!/usr/bin/env python3
"""Runs relay.cu under Open MPI on two nodes, with `racecheck run --job` around each rank.

The nodes are namespaces with a network and a host name each, and one cable between them. They are
made inside a namespace of the test's own, so nothing else can reach them.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from typing import Any

RACECHECK = str(Path("cli/racecheck").resolve())
RELAY = str(Path("tests/programs/mpi/relay").resolve())
ENTER = ["unshare", "--map-root-user", "--net", "--uts"]
NETWORK = "10.0.0.0/24"
ADDRESSES = {"alpha": "10.0.0.1", "beta": "10.0.0.2"}


def shell(script: str) -> None:
    subprocess.run(["sh", "-ec", script], check=True)


class NodesTest(unittest.TestCase):
    @classmethod
    def setUpClass(cls) -> None:
        beta = subprocess.Popen(
            ["unshare", "--net", "--uts", "sh", "-c", "echo; read line"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        cls.enterClassContext(beta)
        beta.stdout.readline()
        on_beta = f"nsenter --target {beta.pid} --net --uts"
        shell(f"ip link add alpha type veth peer name beta netns {beta.pid}")
        for prefix, (name, address) in zip(("", on_beta), ADDRESSES.items(), strict=True):
            shell(f"{prefix} hostname {name}; {prefix} ip address add {address}/24 dev {name}")
            shell(f"{prefix} ip link set {name} up; {prefix} ip link set lo up")
        # In place of ssh.
        cls.agent = Path(cls.enterClassContext(tempfile.TemporaryDirectory())) / "agent"
        cls.agent.write_text(f'#!/bin/sh\nshift\nexec {on_beta} sh -c "$*"\n')
        cls.agent.chmod(0o755)

    def setUp(self) -> None:
        self.job = Path(self.enterContext(tempfile.TemporaryDirectory())) / "job"

    def launch(self, scenario: str) -> "subprocess.CompletedProcess[str]":
        settings = {
            "plm_rsh_agent": str(self.agent),
            "oob_tcp_if_include": NETWORK,
            "btl_tcp_if_include": NETWORK,
            "btl": "self,tcp",
            "pml": "ob1",
            "rtc": "^hwloc",
            "mpi_yield_when_idle": "1",
        }
        mpirun = ["mpirun.openmpi", "--allow-run-as-root", "--bind-to", "none", "-np", "4"]
        hosts = ",".join(f"{address}:2" for address in ADDRESSES.values())
        part = [RACECHECK, "run", "--virtual", "--devices=2", f"--job={self.job}"]
        return subprocess.run(
            [*mpirun, "--host", hosts, *part, "--", RELAY, scenario],
            env=os.environ | {f"OMPI_MCA_{name}": value for name, value in settings.items()},
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )

    def record(self, scenario: str) -> None:
        done = self.launch(scenario)
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)

    def check(self, code: int) -> "subprocess.CompletedProcess[str]":
        command = [RACECHECK, "--format=json", str(self.job)]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        self.assertEqual(done.returncode, code, done.stdout + done.stderr)
        return done

    def report(self, code: int) -> Any:
        return json.loads(self.check(code).stdout)

    def test_order_passes_through_another_node_and_a_missing_one_is_named(self) -> None:
        self.record("ok")
        report = self.report(0)
        self.assertEqual(report["summary"]["processes"], 4)
        self.assertIn("the devices of `beta` are numbered from 100", report["notes"])

        (beta,) = self.job.glob("beta.*")
        shutil.rmtree(beta)
        self.assertRegex(
            "\n".join(self.report(3)["not_checked"]),
            r"of the 4 ranks of mpirun, there is no log of ranks 2.*3; the others ran on `alpha`",
        )

    def test_ranks_of_one_node_race_on_their_shared_memory(self) -> None:
        self.record("racy")
        (finding,) = self.report(1)["findings"]
        self.assertEqual(finding["kind"], "read-write")
        self.assertEqual(sorted(op.get("process", 0) for op in finding["ops"]), [0, 1])

    def test_a_rank_that_dies_is_placed_on_its_node(self) -> None:
        self.assertEqual(self.launch("killed").returncode, 128 + 9)
        self.assertIn("on `beta` (rank 3), the program was killed by SIGKILL", self.check(3).stdout)

    def test_a_folder_of_two_jobs_is_refused(self) -> None:
        self.record("ok")
        part = next(self.job.glob("alpha.*/part-*"))
        alone = subprocess.run([RACECHECK, part], capture_output=True, text=True, check=False)
        self.assertIn("only a part of a job", alone.stderr)
        stray = shutil.copy(next(part.iterdir()), self.job)
        self.assertIn("the kept logs of another run", self.check(2).stderr)
        os.remove(stray)
        self.record("ok")
        self.assertIn("give each job a new folder", self.check(2).stderr)


if __name__ == "__main__":
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    if "IN_NAMESPACE" in os.environ:
        unittest.main()
    elif subprocess.run([*ENTER, "true"], check=False).returncode != 0:
        print("skipped: this machine lets no user make a namespace")
    else:
        os.execvpe(ENTER[0], [*ENTER, sys.executable, *sys.argv], os.environ | {"IN_NAMESPACE": ""})
