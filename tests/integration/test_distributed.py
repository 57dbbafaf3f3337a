"""Two CPU workers under `msrun`, and the parallel modes that shard a graph."""

import os
import re
import socket
import subprocess
import sysconfig
from itertools import product
from pathlib import Path

import mindspore as ms
import numpy as np
import pytest
import vocabulary_cases
from helpers import ROOT, assert_close, make_tensor

from mindspore_losses import L1Loss, explain
from mindspore_losses._testing import LOSSES, devices
from mindspore_losses._testing.accuracy import TOLERANCES, compute_relative_error

pytestmark = pytest.mark.cpu_only


def run_two_workers(*command, **environment):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    options = ["--worker_num=2", "--local_worker_num=2", "--master_addr=127.0.0.1", f"--master_port={port}"]
    environment["PATH"] = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
    launch = ["msrun", *options, "--join=True", *map(str, command)]
    result = subprocess.run(launch, env=os.environ | environment, capture_output=True, text=True, timeout=600)
    logs = "".join(log.read_text() for log in sorted(Path().glob("worker_*.log")))
    assert result.returncode == 0, result.stderr + logs
    return logs


@pytest.mark.slow
@pytest.mark.cpu_backend
def test_two_workers_match_one_process(tmp_path):
    generator = np.random.default_rng(0)
    logits, labels = generator.standard_normal((2, 8, 5), np.float32)
    valid_rows = {"unequal": [1, 1, 1, 0, 0, 1, 0, 0], "one rank empty": [1, 0, 1, 1, 0, 0, 0, 0]}
    batch = {"logits": logits, "labels": labels}
    for split, rows in valid_rows.items():
        batch[f"mask {split}"] = np.array(rows, bool)[:, None] & (generator.random((8, 5)) < 0.8)
        batch[f"classes {split}"] = np.where(rows, generator.integers(0, 5, 8), -100)
    # The rank-averaged count is then below 1.
    batch["mask one element"] = np.arange(40).reshape(8, 5) == 3
    batch["classes one element"] = np.where(np.arange(8) == 6, 2, -100)
    np.savez("batch.npz", **batch)
    # With an empty cache, both workers compile and store the same kernels concurrently.
    worker = Path(__file__).with_name("data_parallel_worker.py")
    run_two_workers("python", "-m", "mindspore_losses", "run", worker, XDG_CACHE_HOME=str(tmp_path / "cache"))
    assert any((tmp_path / "cache" / "mindspore-losses").iterdir())
    ranks = [np.load(f"rank{rank}.npz") for rank in range(2)]
    names = ["l1", "l1 float64", "rmse", "cross_entropy"]
    for name, split, mode, backend in product(
        names, [*valid_rows, "one element"], devices.MODES, devices.BACKENDS["CPU"]
    ):
        info, key = LOSSES[name.split()[0]], f"{name} {split} {mode} {backend}"
        if info.class_axis is None:
            reference = info.reference(logits.astype(np.float64), labels, mask=batch[f"mask {split}"])
        else:
            reference = info.reference(logits.astype(np.float64), batch[f"classes {split}"])
        value = np.asarray(np.mean([rank[f"{key} value"] for rank in ranks]))
        # A parameter's gradient is averaged over the ranks, which halves the contribution of each.
        gradient = np.concatenate([rank[f"{key} gradient"] for rank in ranks]) / 2
        tolerance = TOLERANCES["float64" if "float64" in name else "float32"]
        assert compute_relative_error(value, reference.value) <= tolerance, key
        assert compute_relative_error(gradient, reference.vjp(np.ones(()))[0]) <= tolerance, key


@pytest.mark.slow
@pytest.mark.cpu_backend
def test_split_vocabulary_matches_one_process():
    run_two_workers("python", Path(__file__).with_name("vocabulary_worker.py"))
    ranks = [np.load(f"rank{rank}.npz") for rank in range(2)]
    for name, mode, backend in vocabulary_cases.CALLS:
        sample = vocabulary_cases.create_sample(name)
        reference, key = sample.compute_reference(), f"{name} {mode} {backend}"
        grad_hidden, grad_weight, _, grad_bias = reference.vjp(np.ones(reference.value.value.shape))
        pairs = [(rank[f"{key} {i}"], x) for rank in ranks for i, x in enumerate((reference.value, grad_hidden))]
        for index, expected in ((2, grad_weight), (3, grad_bias))[: 1 if grad_bias is None else 2]:
            pairs.append((np.concatenate([rank[f"{key} {index}"] for rank in ranks]), expected))
        for actual, expected in pairs:
            assert compute_relative_error(actual, expected) <= TOLERANCES[sample.case.dtype], key
    assert 0 < ranks[0]["message sizes 12"].sum() == ranks[0]["message sizes 120"].sum()
    assert "first-order gradients only" in str(ranks[0]["second derivative"])


@pytest.mark.slow
def test_example_recovers_the_true_weights_on_both_ranks():
    logs = run_two_workers(ROOT / "docs/examples/data_parallel.py")
    weights = [list(map(float, text.split())) for text in re.findall(r"^rank \d: weights \[(.*)\]", logs, re.MULTILINE)]
    assert weights == [pytest.approx([1, -2, 3], abs=0.05)] * 2
    assert weights[0] == weights[1]


@pytest.mark.cpu_backend
@pytest.mark.parametrize("parallel_mode", ["semi_auto_parallel", "auto_parallel"])
def test_sharded_modes_use_no_generated_kernel(parallel_mode):
    loss, inputs = L1Loss(across_ranks=True), (make_tensor([1, -3]), make_tensor(0))
    assert explain(loss, *inputs).backend == "cpu"
    ms.set_auto_parallel_context(parallel_mode=parallel_mode)
    try:
        # MindSpore compiles no graph for the CPU in these modes, so only eager mode can run.
        assert "sharded" in explain(loss, *inputs).declined["cpu"]
        assert_close(loss(*inputs), 2)
    finally:
        ms.reset_auto_parallel_context()
