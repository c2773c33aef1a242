"""What newer versions of systemd do otherwise than the one that runs the quick tests."""

import functools
import subprocess
import sys
from pathlib import Path

import kubeslice

from ...helpers import MI, codes, manifest
from ...inputs.random_units import disagreements
from .machine import clean_node, kernel, run  # noqa: F401

TOUCH_HUGE_PAGES = """
import mmap
MAP_HUGETLB = 0x40000
pages = mmap.mmap(-1, 100 * 2**20, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | MAP_HUGETLB)
pages[::2**21] = b"x" * 50
"""


def test_random_units_are_read_as_this_systemd_reads_them(tmp_path):
    folders = [Path("/run/systemd/system.control"), Path("/run/systemd/system")]
    wrong, started = disagreements(
        range(100), tmp_path, folders, functools.partial(run, "systemctl", check=False)
    )
    assert (wrong[:3], started > 70) == ([], True)


async def test_a_pod_can_use_its_huge_pages_where_they_count_as_memory():
    """systemd 259 mounts cgroup2 with this option."""
    Path("/proc/sys/vm/nr_hugepages").write_text("50")
    options = "nsdelegate,memory_recursiveprot,memory_hugetlb_accounting"
    run("mount", "-o", f"remount,{options}", "/sys/fs/cgroup")
    assert "hugepages-charged" in codes(await kubeslice.check(kubeslice.NodeConfig(), kubelet_version="1.34"))

    async with kubeslice.connect(kubeslice.NodeConfig()) as node:
        await node.apply()
        pod = await node.ensure_pod(
            manifest("a", limits={"cpu": "1", "memory": "64Mi", "hugepages-2Mi": "100Mi"})
        )
        command = ["systemd-run", "--scope", f"--slice={pod.unit}", sys.executable, "-c", TOUCH_HUGE_PAGES]
        subprocess.run(command, check=True, timeout=120)
        assert kernel(pod.cgroup_parent, "memory.max") == 164 * MI
        assert kernel(pod.cgroup_parent, "memory.peak") > 100 * MI
