import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from mink_core.io.locking import lock_directory

FAULTS = (
    "faults={0: no_gradient, 1: unused, 2: nan_loss, 5: no_gradient, 6: huge_statistics, 9: unused, 10: nan_gradient}"
)

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and a loopback interface name")


def run_two_ranks(script, *arguments):
    with socket.create_server(("127.0.0.1", 0)) as server:
        free_port = server.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    command = [*launcher, f"--master-port={free_port}", script, *arguments]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1), "OMP_NUM_THREADS": "1"}
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300, check=False)


def read_rank_result(directory, rank):
    return json.loads(Path(directory, f"rank{rank}.json").read_text())


def test_two_ranks_stay_synchronized_through_faults_kill_lock_and_resume(toy):
    def run_toy_task(mode):
        return run_two_ranks(toy.__file__, mode, FAULTS, "faulty_rank=1")

    assert run_toy_task("kill").returncode != 0
    with lock_directory("runs/run-001"):
        rejected = run_toy_task("resume")
    assert rejected.returncode != 0
    assert "runs/run-001 is locked" in rejected.stderr
    resumed = run_toy_task("resume")
    assert resumed.returncode == 0, resumed.stderr
    assert "from step 4 on cpu in 2 processes" in resumed.stdout
    uninterrupted = run_toy_task("start")
    assert uninterrupted.returncode == 0, uninterrupted.stderr

    assert sorted(run.name for run in Path("runs").iterdir()) == ["run-001", "run-002"]
    expected = read_rank_result("runs/run-002", 0)
    assert read_rank_result("runs/run-001", 0) == expected == read_rank_result("runs/run-002", 1)
    assert expected["scores"]["count"] == expected["scores"]["distinct"] == 5
    # Rank 0 had no fault, but skipped the three non-finite steps of rank 1.
    assert expected["state"]["body.1.num_batches_tracked"] == 9
    assert uninterrupted.stdout.count("skipped") == 3


def test_accumulation_on_two_ranks_equals_large_batch_with_one_all_reduce_per_step(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    process = run_two_ranks(Path(__file__).with_name("accumulation_worker.py"))
    assert process.returncode == 0, process.stderr
    results = read_rank_result(tmp_path, 0)
    assert results == read_rank_result(tmp_path, 1)
    assert results["accumulated"]["all_reduce_count"] == 3
    for key in ("gradient_norms", "parameters"):
        assert results["accumulated"][key] == pytest.approx(results["large_batch"][key], rel=1e-5)
