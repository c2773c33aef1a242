"""`check` on input other than this machine's gives fixes that can be followed."""

import json
import os
import subprocess
import sys

import pytest

import kubeslice

from ..config.support import HEADER
from ..helpers import cli, codes
from ..inputs.distributions import CONFIG, DISTRIBUTIONS, Root


@pytest.fixture
def image(tmp_path):
    image = Root(tmp_path / "image")
    image.lay_out(DISTRIBUTIONS["kubeadm deb"])
    image.put(CONFIG, f"{HEADER}cgroupDriver: systemd\n")
    return image


def fixes(image, *arguments, stdin=None):
    result = cli(
        "check", f"--root={image.path}", "--capacity=cpu=4,memory=16Gi", "-o", "json", *arguments, stdin=stdin
    )
    return {found["code"]: found["fix"] for found in json.loads(result.stdout)["findings"]}


def follow(fix, folder):
    command = fix.split("`")[1].replace("kubeslice install", f"{sys.executable} -m kubeslice install")
    assert "--root=" in command
    subprocess.run(command, shell=True, check=True, cwd=folder, capture_output=True)


def test_the_fix_for_an_image_goes_into_the_image(image, tmp_path):
    follow(fixes(image)["nothing-reserved"], tmp_path)
    assert os.path.exists(image.path / "etc/kubeslice/input.json")


def test_the_fix_for_standard_input_saves_it_first(image, tmp_path):
    (tmp_path / "YOUR-CONFIG").write_text("maxPods: 58\n")
    follow(fixes(image, "--config=-", stdin="maxPods: 58\n")["nothing-reserved"], tmp_path)
    assert (image.path / "etc/kubeslice/config.yaml").read_text() == "maxPods: 58\n"


def test_the_fix_names_a_flag_that_install_could_not_overrule(image):
    enforced = "--enforce-node-allocatable=pods,kube-reserved --kube-reserved-cgroup=/podruntime.slice"
    image.put("/etc/default/kubelet", f'KUBELET_EXTRA_ARGS="{enforced} --kube-reserved=cpu=70m,memory=1Gi"\n')
    assert "--enforce-node-allocatable (" in fixes(image)["daemons-demoted"]


async def test_the_nodes_config_gives_the_same_findings_when_it_is_loaded_first(image):
    image.boot()
    loaded = await kubeslice.check(kubeslice.load_node_config(image.path), root=image.path)
    assert (loaded, "nothing-reserved" in codes(loaded)) == (await kubeslice.check(root=image.path), True)
