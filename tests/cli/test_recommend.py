"""`kubeslice recommend`."""

import functools
import json

import pytest
from click.testing import CliRunner

from kubeslice.cli.recommend import recommend
from kubeslice.errors import InputError
from kubeslice.model.presets import PRESETS
from kubeslice.sizing import presets

from ..config.support import findings, read
from ..helpers import cli_json

MACHINE = ("--capacity", "cpu=8,memory=16Gi,hugepages-2Mi=0,hugepages-1Gi=0", "--max-pods", "58")


def run(*arguments):
    return CliRunner().invoke(recommend, [*MACHINE, *arguments], catch_exceptions=False).stdout


@pytest.mark.parametrize("output", ["text", "json"])
@pytest.mark.parametrize("preset", PRESETS)
def test_a_printed_preset_reads_back_as_the_preset(tmp_path, preset, output):
    printed = run("--preset", preset, "--output", output)
    assert findings(tmp_path, printed) == []
    assert read(tmp_path, printed) == read(tmp_path, "maxPods: 58", preset=preset)


@pytest.mark.parametrize(
    ("setting", "pods"), [("maxPods: 250", 250), ("maxPods: 29", 29), ("podsPerCore: 5", 40)]
)
def test_a_preset_is_sized_for_the_nodes_own_pod_limit_and_leaves_it(tmp_path, monkeypatch, setting, pods):
    config = tmp_path / "var/lib/kubelet/config.yaml"
    config.parent.mkdir(parents=True)
    config.write_text(f"apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n{setting}\n")
    monkeypatch.setattr(presets, "resolve", functools.partial(presets.resolve, root=tmp_path))
    printed = cli_json("recommend", *MACHINE[:2], "--capacity=pid=60000", "--preset=eks")
    assert (printed["kubeReserved"]["memory"], "maxPods" in printed) == (f"{255 + 11 * pods}Mi", False)


def test_without_a_preset_all_are_compared():
    (eks,) = (line for line in run().splitlines() if line.startswith("eks"))
    assert eks.split() == ["eks", "kubeReserved", "90m", "893Mi", "1Gi", "7910m", "15.03Gi"]
    compared = json.loads(run("--output", "json"))["presets"]
    assert [preset["name"] for preset in compared] == list(PRESETS)
    assert compared[0]["allocatable"] == {"cpu_millis": 7910, "memory_bytes": (16384 - 893 - 100) * 2**20}


def test_gke_reserves_storage_by_the_disk():
    assert 'ephemeral-storage: "41Gi"' in run("--preset", "gke", "--disk", "100Gi")
    with pytest.raises(InputError, match="less than 1Gi"):
        run("--disk", "100")


def test_a_preset_that_does_not_fit_is_refused():
    with pytest.raises(InputError, match="more than the node's memory"):
        run("--preset", "eks", "--capacity", "memory=512Mi")
