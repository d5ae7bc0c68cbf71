"""The CPUs and memory that this process may use: the host's, within its affinity mask and cgroup limits.

torch, numba and psutil ignore cgroup quotas, which is how containers and job schedulers set their limits.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

_PROCESS_DIRECTORY = Path("/proc/self")


def count_usable_cpus() -> int:
    """Return the number of CPUs in the affinity mask, or the lowest cgroup CPU quota, rounded up."""
    process = psutil.Process()
    cpu_counts = [psutil.cpu_count() or 1]
    if hasattr(process, "cpu_affinity"):  # macOS has no affinity masks.
        cpu_counts.append(len(process.cpu_affinity()))
    for directory in _iterate_cgroup_directories("cpu"):
        fields = _read_fields(directory / "cpu.max")
        fields += _read_fields(directory / "cpu.cfs_quota_us") + _read_fields(directory / "cpu.cfs_period_us")
        match fields:
            case [quota, period] if quota.isdigit():  # Unlimited is "-1" or "max".
                cpu_counts.append(math.ceil(int(quota) / int(period)))
    return min(cpu_counts)


def get_memory_limit() -> int:
    """Return the host's physical memory or the lowest cgroup memory limit, in bytes."""
    limits = [psutil.virtual_memory().total]
    for directory in _iterate_cgroup_directories("memory"):
        fields = _read_fields(directory / "memory.max") + _read_fields(directory / "memory.high")
        fields += _read_fields(directory / "memory.limit_in_bytes")
        # In cgroup v1, this includes the limits of ancestors that a container cannot see.
        statistics = _read_fields(directory / "memory.stat")
        if "hierarchical_memory_limit" in statistics:
            fields.append(statistics[statistics.index("hierarchical_memory_limit") + 1])
        limits += [int(field) for field in fields if field.isdigit()]
    return min(limits)


def _iterate_cgroup_directories(controller: str) -> Iterator[Path]:
    """Yield the directories of this process's cgroup and its visible ancestors, for cgroup v1 and v2."""
    cgroup_paths = {}  # By file system type.
    for line in _read_text(_PROCESS_DIRECTORY / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            cgroup_paths["cgroup2"] = PurePosixPath(path)
        elif controller in controllers.split(","):
            cgroup_paths["cgroup"] = PurePosixPath(path)

    for line in _read_text(_PROCESS_DIRECTORY / "mountinfo").splitlines():
        _, _, _, root, mount_point, *_, file_system, _, options = line.split(" ")
        if file_system not in cgroup_paths:
            continue
        if file_system == "cgroup" and controller not in options.split(","):
            continue
        yield Path(mount_point)
        # A container's mount starts at its own cgroup, so `root` is a prefix of the path or unrelated to it.
        if cgroup_paths[file_system].is_relative_to(root):
            relative_path = cgroup_paths[file_system].relative_to(root)
            yield from (Path(mount_point, path) for path in (relative_path, *relative_path.parents[:-1]))


def _read_fields(path: Path) -> list[str]:
    return _read_text(path).split()


def _read_text(path: Path) -> str:
    """Return an empty string for a file that this platform or cgroup version lacks."""
    with suppress(OSError):
        return path.read_text(errors="surrogateescape")
    return ""
