"""CPU and memory limits, on fake cgroup trees."""

import psutil
import pytest
import torch

from harken.kernels import device, limits

GIB = 2**30
V2_MOUNT = "42 32 0:39 {root} {tree} rw,relatime shared:4 - cgroup2 cgroup2 rw"
V1_MOUNTS = """\
33 32 0:30 {root} {tree}/cpu,cpuacct rw,relatime - cgroup cgroup rw,cpu,cpuacct
35 32 0:32 {root} {tree}/cpuset rw,relatime - cgroup cgroup rw,cpuset
36 32 0:33 {root} {tree}/memory rw,relatime - cgroup cgroup rw,memory
42 32 0:39 / {tree}/unified rw,relatime - cgroup2 cgroup2 rw"""
V1_CGROUPS = "4:memory:{0}\n3:cpuset:/other\n1:cpu,cpuacct:{0}\n0::/"

# /proc/self/cgroup, the mounts, their root, the files, and the expected CPU count and GiB.
CASES = {
    "v2 container": ("0::/", V2_MOUNT, "/", {"cpu.max": "250000 100000", "memory.max": 2 * GIB}, 3, 2),
    "v2 unlimited": ("0::/", V2_MOUNT, "/", {"cpu.max": "max 100000", "memory.max": "max"}, 16, 64),
    "v2 above the host": ("0::/", V2_MOUNT, "/", {"cpu.max": "99000 1000", "memory.max": 99 * GIB}, 16, 64),
    "v2 nested": (
        "0::/jobs/job:1/step",
        V2_MOUNT,
        "/",
        {
            "jobs/cpu.max": "800000 100000",
            "jobs/job:1/cpu.max": "10000 100000",
            "jobs/job:1/step/cpu.max": "max 100000",
            "jobs/memory.max": 8 * GIB,
            "jobs/job:1/step/memory.high": 4 * GIB,
            "jobs/sibling/memory.max": GIB,
        },
        1,
        4,
    ),
    "v1 container without a namespace": (
        V1_CGROUPS.format("/docker/abc"),
        V1_MOUNTS,
        "/docker/abc",
        {
            "cpu,cpuacct/cpu.cfs_quota_us": 200000,
            "cpu,cpuacct/cpu.cfs_period_us": 100000,
            "memory/memory.limit_in_bytes": 3 * GIB,
        },
        2,
        3,
    ),
    "v1 limited by a hidden ancestor": (
        V1_CGROUPS.format("/"),
        V1_MOUNTS,
        "/pods/abc",
        {
            "cpu,cpuacct/cpu.cfs_quota_us": -1,
            "cpu,cpuacct/cpu.cfs_period_us": 100000,
            "memory/memory.limit_in_bytes": 9223372036854771712,
            "memory/memory.stat": f"cache 0\nhierarchical_memory_limit {5 * GIB}\ntotal_rss 1",
        },
        16,
        5,
    ),
    "v1 nested": (
        V1_CGROUPS.format("/slurm/job/task"),
        V1_MOUNTS,
        "/",
        {
            "cpu,cpuacct/slurm/job/cpu.cfs_quota_us": 200000,
            "cpu,cpuacct/slurm/job/cpu.cfs_period_us": 50000,
            "memory/slurm/job/memory.limit_in_bytes": 6 * GIB,
        },
        4,
        6,
    ),
    "no cgroups": ("", "", "/", {}, 16, 64),
}


@pytest.fixture
def use_cgroups(tmp_path, monkeypatch):
    """The host has 64 GiB and 32 CPUs, of which 16 are in the affinity mask."""
    memory = psutil.virtual_memory()._replace(total=64 * GIB)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    monkeypatch.setattr(psutil, "cpu_count", lambda: 32)
    monkeypatch.setattr(psutil.Process, "cpu_affinity", lambda _: [*range(16)], raising=False)
    monkeypatch.setattr(limits, "_PROCESS_DIRECTORY", tmp_path)

    def write_tree(cgroups, mounts, root, files):
        (tmp_path / "cgroup").write_text(cgroups)
        (tmp_path / "mountinfo").write_text(mounts.format(root=root, tree=tmp_path / "tree"))
        for name, content in files.items():
            path = tmp_path / "tree" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{content}\n")

    return write_tree


@pytest.mark.parametrize("name", CASES)
def test_limits_are_the_lowest_of_the_host_and_the_enclosing_cgroups(use_cgroups, name):
    *tree, expected_cpu_count, expected_gibibytes = CASES[name]
    use_cgroups(*tree)
    assert limits.count_usable_cpus() == expected_cpu_count
    assert device.memory_bytes(torch.device("cpu")) == expected_gibibytes * GIB


@pytest.mark.parametrize(
    ("variable", "threads", "expected_count"), [("", None, 3), ("", 5, 5), ("16", None, 16)]
)
def test_the_cpu_quota_limits_only_the_default_thread_count(
    use_cgroups, monkeypatch, variable, threads, expected_count
):
    use_cgroups(*CASES["v2 container"][:4])
    thread_counts = [16]
    monkeypatch.setattr(torch, "set_num_threads", thread_counts.append)
    monkeypatch.setattr(torch, "get_num_threads", lambda: thread_counts[-1])
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    monkeypatch.delenv("MKL_NUM_THREADS", raising=False)
    device._limit_default_threads.cache_clear()
    device.choose_device("cpu", threads)
    device.choose_device("cpu")
    assert torch.get_num_threads() == expected_count
