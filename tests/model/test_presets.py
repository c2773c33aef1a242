"""A preset's numbers never change under its name."""

import pytest

import kubeslice
from kubeslice.errors import InputError
from kubeslice.model.presets import PRESETS, Shape

from ..config.support import read

GI = 1024


@pytest.mark.parametrize(
    ("preset", "shape", "expected"),
    [
        ("eks", Shape(1, GI, 0), "60m 255Mi 1Gi"),
        ("eks", Shape(2, 8 * GI, 58), "70m 893Mi 1Gi"),
        ("eks", Shape(5, 8 * GI, 110), "82m 1465Mi 1Gi"),
        ("eks", Shape(47, 8 * GI, 29), "187m 574Mi 1Gi"),
        ("gke", Shape(4, 1000, 110), "80m 255Mi"),
        ("gke", Shape(4, 1001, 111), "480m 250Mi"),
        ("gke", Shape(8, 8 * GI, 110, 30), "90m 1819Mi 15Gi"),
        ("gke", Shape(8, 16 * GI, 110, 180), "90m 2623Mi 68Gi"),
        ("gke", Shape(8, 200_000, 110, 569), "90m 10760Mi 100Gi"),
        ("aks", Shape(2, 8000, 30), "100m 650Mi"),
        ("aks", Shape(64, 4000, 70), "740m 1000Mi"),
        ("openshift", Shape(4, 17 * GI - 1, 110), "500m 1Gi 1Gi"),
        ("openshift", Shape(4, 17 * GI, 110), "500m 2Gi 1Gi"),
        ("openshift", Shape(39, 128 * GI, 110), "520m 8Gi 1Gi"),
        ("openshift", Shape(96, 503 * GI, 110), "1200m 15Gi 1Gi"),
    ],
)
def test_amounts(preset, shape, expected):
    assert " ".join(PRESETS[preset].formula(shape).values()) == expected


def test_a_preset_fills_only_what_the_config_leaves_out(tmp_path):
    settings = read(tmp_path, "systemReserved: {cpu: '0'}", preset="openshift", capacity={"memory": "62Gi"})
    assert settings.system_reserved == {"cpu": "0", "memory": "4Gi", "ephemeral-storage": "1Gi"}
    assert settings.kube_reserved == {}


def test_a_preset_counts_the_pods_that_the_config_allows(tmp_path):
    assert read(tmp_path, "maxPods: 50\npodsPerCore: 2", preset="eks").kube_reserved["memory"] == "431Mi"


def test_an_unknown_preset_is_refused():
    with pytest.raises(InputError, match="write openshift"):
        kubeslice.load_config(preset="OpenShift")
