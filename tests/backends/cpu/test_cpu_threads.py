"""The thread pool, and the number of threads that it may use."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from kernel_graphs import assert_matches_interpreter, create_case, generate_inputs, run_program

from mindspore_losses._backends import cpu
from mindspore_losses._backends.cpu import threads

THREADED_CASES = ["flat", "columns", "softmax", "softmax_ten_classes", "filter"]


@pytest.fixture
def compile_for_threads(monkeypatch, set_tuning):
    set_tuning(THREAD_WAKE_COST=1, TILE_SIZE=2048, COLUMN_BLOCK_SIZE=256)

    def compile_program(graph, thread_count):
        monkeypatch.setattr(threads, "get_thread_limit", lambda: thread_count)
        program = cpu.compile_program(graph)
        assert max(item.thread_count for item in program.plan.passes) >= thread_count
        assert program.address
        return program

    return compile_program


def find_helper_ids():
    paths = Path("/proc/self/task").glob("*/comm")
    return {int(path.parent.name) for path in paths if path.read_text() == "loss-kernels\n"}


def get_output_bytes(program, arrays):
    return b"".join(output.tobytes() for output in run_program(program, arrays))


@pytest.mark.cpu_backend
@pytest.mark.parametrize("name", THREADED_CASES)
def test_results_do_not_depend_on_the_thread_count(name, compile_for_threads):
    graph = create_case(name)
    arrays = generate_inputs(graph)
    programs = [compile_for_threads(graph, thread_count) for thread_count in (1, 2, 5)]
    assert len({get_output_bytes(program, arrays) for program in programs for _ in range(20)}) == 1
    assert_matches_interpreter(graph, arrays, run_program(programs[-1], arrays))


@pytest.mark.cpu_backend
def test_helper_threads_start_once_and_stay_on_the_cores_of_the_process(compile_for_threads):
    graph = create_case("flat")
    program, arrays = compile_for_threads(graph, 5), generate_inputs(graph)
    run_program(program, arrays)
    helper_ids = find_helper_ids()
    for _ in range(50):
        run_program(program, arrays)
    assert find_helper_ids() == helper_ids
    assert len(helper_ids) >= 4
    cores = os.sched_getaffinity(os.getpid())
    for helper_cores in map(os.sched_getaffinity, helper_ids):
        assert helper_cores <= cores
        assert len(helper_cores) >= len(cores) - 1


@pytest.mark.cpu_backend
def test_programs_are_reentrant(compile_for_threads):
    graphs = [create_case(name) for name in ("softmax", "flat")]
    programs = [compile_for_threads(graph, 3) for graph in graphs]
    calls = [(program, generate_inputs(program.graph, seed)) for program in programs for seed in range(2)]
    expected = [{get_output_bytes(*call)} for call in calls]
    with ThreadPoolExecutor(len(calls)) as executor:
        assert list(executor.map(lambda call: {get_output_bytes(*call) for _ in range(200)}, calls)) == expected


@pytest.mark.cpu_backend
def test_signals_do_not_end_a_wait(compile_for_threads):
    graph = create_case("filter")
    program, arrays = compile_for_threads(graph, 5), generate_inputs(graph)
    previous_handler = signal.signal(signal.SIGALRM, lambda *_: None)
    signal.setitimer(signal.ITIMER_REAL, 2e-4, 2e-4)
    try:
        assert len({get_output_bytes(program, arrays) for _ in range(300)}) == 1
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous_handler)


def create_version_1_files(quota):
    directory = "sys/fs/cgroup/cpu,cpuacct"
    return {
        "proc/self/cgroup": "5:memory:/job\n4:cpu,cpuacct:/docker/job\n",
        f"{directory}/cpu.cfs_quota_us": f"{quota}\n",
        f"{directory}/cpu.cfs_period_us": "100000\n",
    }


def create_version_2_files(parent_quota, quota):
    return {
        "proc/self/cgroup": "0::/pod/job\n",
        "sys/fs/cgroup/pod/cpu.max": f"{parent_quota} 100000\n",
        "sys/fs/cgroup/pod/job/cpu.max": f"{quota} 100000\n",
    }


def create_process_files(*msrun_arguments):
    return {
        "proc/self/cmdline": "python\0train.py\0",
        "proc/self/stat": "30 (a) b) S 20 1",
        "proc/20/cmdline": "\0".join(["python", "msrun", *msrun_arguments, "train.py"]),
        "proc/20/stat": "20 (msrun) S 0 1",
    }


WORKER = {"MS_ROLE": "MS_WORKER", "MS_WORKER_NUM": "16"}


@pytest.mark.parametrize(
    ("environment", "files", "expected"),
    [
        ({}, {}, 32),
        ({"OMP_NUM_THREADS": "3"}, {}, 3),
        ({"OMP_NUM_THREADS": "4,2"}, {}, 4),
        ({"OMP_NUM_THREADS": "100"}, {}, 32),
        ({"OMP_NUM_THREADS": "0"}, {}, 32),
        ({"OMP_NUM_THREADS": "auto"}, {}, 32),
        ({}, create_version_1_files(250_000), 2),
        ({}, create_version_1_files(-1), 32),
        ({}, create_version_2_files("max", "max"), 32),
        ({}, create_version_2_files("max", 50_000), 1),
        ({}, create_version_2_files(400_000, 800_000), 4),
        (WORKER, create_process_files("--local_worker_num=2"), 16),
        (WORKER, create_process_files("--local_worker_num", "4") | create_version_2_files("max", 800_000), 2),
        (WORKER, create_process_files(), 4),
        (WORKER | {"MS_WORKER_NUM": "2"}, {}, 16),
        (WORKER | {"OMP_NUM_THREADS": "16"}, {}, 4),
        (WORKER | {"OMP_NUM_THREADS": "3"}, {}, 3),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "64"}, {}, 1),
    ],
)
def test_thread_limit_follows_the_environment(environment, files, expected, tmp_path):
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    assert threads.compute_thread_limit(environment, 32, tmp_path) == expected
