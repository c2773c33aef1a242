"""`kubeslice recommend`."""

import json

import pytest
from click.testing import CliRunner

from kubeslice.cli.recommend import recommend
from kubeslice.errors import InputError
from kubeslice.model.presets import PRESETS

from ..config.support import findings, read

MACHINE = ("--capacity", "cpu=8,memory=16Gi,hugepages-2Mi=0,hugepages-1Gi=0", "--max-pods", "58")


def run(*arguments):
    return CliRunner().invoke(recommend, [*MACHINE, *arguments], catch_exceptions=False).stdout


@pytest.mark.parametrize("output", ["text", "json"])
@pytest.mark.parametrize("preset", PRESETS)
def test_a_printed_preset_reads_back_as_the_preset(tmp_path, preset, output):
    printed = run("--preset", preset, "--output", output)
    assert findings(tmp_path, printed) == []
    assert read(tmp_path, printed) == read(tmp_path, "maxPods: 58", preset=preset)


def test_without_a_preset_all_are_compared():
    (eks,) = (line for line in run().splitlines() if line.startswith("eks"))
    assert eks.split() == ["eks", "kubeReserved", "90m", "893Mi", "1Gi", "7910m", "15.03Gi"]
    presets = json.loads(run("--output", "json"))["presets"]
    assert [preset["name"] for preset in presets] == list(PRESETS)
    assert presets[0]["allocatable"] == {"cpu_millis": 7910, "memory_bytes": (16384 - 893 - 100) * 2**20}


def test_gke_reserves_storage_by_the_disk():
    assert 'ephemeral-storage: "41Gi"' in run("--preset", "gke", "--disk", "100Gi")
    with pytest.raises(InputError, match="less than 1Gi"):
        run("--disk", "100")


def test_a_preset_that_does_not_fit_is_refused():
    with pytest.raises(InputError, match="more than the node's memory"):
        run("--preset", "eks", "--capacity", "memory=512Mi")
