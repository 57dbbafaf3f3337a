"""How many threads a process may use."""

import math
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

_MSRUN_DEFAULT_LOCAL_WORKERS = 8


def _parse_count(text: str) -> int | None:
    with suppress(ValueError):
        # OMP_NUM_THREADS may list a count for each level of nesting.
        count = int(text.split(",")[0])
        return count if count > 0 else None
    return None


def _read_quota(directory: Path) -> float:
    for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        # An unlimited group has the quota "max" in version 2, and -1 in version 1.
        with suppress(OSError, ValueError):
            quota, period = map(int, " ".join((directory / name).read_text() for name in names).split())
            return quota / period if quota > 0 and period > 0 else math.inf
    return math.inf


def _find_cgroup_directories(root: Path) -> Iterator[Path]:
    """The process's CPU control group and its ancestors. In a container only the mount point may exist."""
    with suppress(OSError, ValueError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                path = PurePosixPath(group.lstrip("/"))
                yield from (root / "sys/fs/cgroup" / controllers / part for part in (path, *path.parents))


def _find_msrun_argument(root: Path) -> str | None:
    """msrun exports no local worker count, so it is read from the command line of an ancestor process."""
    process = "self"
    with suppress(OSError, IndexError):
        while process != "0":
            directory = root / "proc" / process
            if match := re.search(rb"\0--local_worker_num[=\0](\d+)", (directory / "cmdline").read_bytes()):
                return match[1].decode()
            # The parent's id is the second field after the parenthesized name.
            process = (directory / "stat").read_bytes().rpartition(b")")[2].split()[1].decode()
    return None


def _count_local_workers(environment: Mapping[str, str], root: Path) -> int:
    if environment.get("MS_ROLE") != "MS_WORKER":
        return _parse_count(environment.get("OMPI_COMM_WORLD_LOCAL_SIZE", "")) or 1
    # Without --join, msrun may have exited already.
    worker_count = _parse_count(environment.get("MS_WORKER_NUM", "")) or 1
    return _parse_count(_find_msrun_argument(root) or "") or min(worker_count, _MSRUN_DEFAULT_LOCAL_WORKERS)


def compute_thread_limit(environment: Mapping[str, str], core_count: int, root: Path) -> int:
    """`core_count` is the size of the affinity mask, and `root` the root of the file system."""
    quota = min(map(_read_quota, _find_cgroup_directories(root)), default=math.inf)
    share = max(1, int(min(core_count, quota)) // _count_local_workers(environment, root))
    # OMP_NUM_THREADS never raises the limit: MindSpore sets it for its child processes, msrun's workers included.
    return min(share, _parse_count(environment.get("OMP_NUM_THREADS", "")) or share)


@cache
def get_thread_limit() -> int:
    return compute_thread_limit(os.environ, len(os.sched_getaffinity(os.getpid())), Path("/"))
