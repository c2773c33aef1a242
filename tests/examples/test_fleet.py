"""The fleet examples, run by the real tools against a private systemd and an image's folder."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml

import kubeslice

from ..helpers import CAPACITY_FLAG, GI, cli
from ..vm import cache

EXAMPLES = Path(__file__).parents[2] / "examples"
PROGRAMS = Path(sys.executable).parent
CONFIG = """\
kubeReserved: {memory: 64Mi}
kubeReservedCgroup: /podruntime.slice
enforceNodeAllocatable: [pods, kube-reserved]
"""


@pytest.fixture
def config(tmp_path):
    file = tmp_path / "config.yaml"
    file.write_text(CONFIG)
    return file


def test_the_bootstrap_script(systemd, tmp_path):
    config = tmp_path / "image/etc/kubelet.yaml"

    def run():
        command = [
            sys.executable,
            EXAMPLES / "bootstrap.py",
            config,
            "--preset=eks",
            f"--root={tmp_path}/image",
        ]
        return subprocess.run(command, capture_output=True, text=True)

    result = run()
    assert result.returncode == 0, result.stderr
    assert systemd.limits("podruntime.slice")["MemoryMin"] == 1465 * 2**20
    assert systemd.get("podruntime.slice", "MemorySwapMax") == 0
    assert kubeslice.load_node_config(tmp_path / "image") == kubeslice.load_config(config, protect="full")

    config.write_text(CONFIG.replace("64Mi", "64MB"))
    result = run()
    assert result.returncode == 1
    assert result.stderr.startswith(f"{config}:1")


def test_the_playbook_changes_once_and_not_in_check_mode(systemd, config, tmp_path):
    image = tmp_path / "image"
    variables = {
        "ansible_python_interpreter": sys.executable,
        "kubeslice_executable": str(PROGRAMS / "kubeslice"),
        "kubeslice_input": ["--config", str(config)],
        "kubeslice_install_options": ["--root", str(image)],
    }
    environment = {"HOME": str(tmp_path), "LC_ALL": "C.UTF-8", "ANSIBLE_PIPELINING": "1"}

    def changed_tasks(*options):
        command = [PROGRAMS / "ansible-playbook", "--inventory=localhost,", "--connection=local", *options]
        result = subprocess.run(
            [*command, "--extra-vars", json.dumps(variables), EXAMPLES / "ansible/playbook.yaml"],
            env={**os.environ, **environment},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return int(re.search(r"changed=(\d+)", result.stdout)[1])

    assert changed_tasks("--check") == 2
    assert (systemd.slices(), image.exists()) == ({"system.slice"}, False)
    assert changed_tasks() == 2
    assert "podruntime.slice" in systemd.slices()
    assert (image / "etc/systemd/system/kubeslice.service").exists()
    assert changed_tasks() == 0


@pytest.fixture
def user_data():
    text = (EXAMPLES / "cloud-init.yaml").read_text()
    assert text.startswith("#cloud-config\n")
    return yaml.safe_load(text)


def unpack_cloud_init(folder):
    """Unpacked and not installed, since its services would take over the machine's next boot."""
    subprocess.run(["apt-get", "download", "cloud-init"], cwd=folder, check=True)
    subprocess.run(["dpkg-deb", "--extract", *folder.glob("*.deb"), folder], check=True)


def test_the_user_data_is_valid_by_cloud_inits_schema(user_data):
    folder = cache.cached("cloud-init", "deb", unpack_cloud_init)
    schema = json.loads(next(folder.rglob("schema-cloud-config-v1.json")).read_text())
    validator = jsonschema.Draft4Validator(schema)
    assert [fault.message for fault in validator.iter_errors(user_data)] == []
    assert not validator.is_valid({**user_data, "write_files": [{"content": "no path"}]})


def test_the_user_datas_commands_provision_a_node_that_has_not_joined_yet(systemd, user_data, tmp_path):
    for file in user_data["write_files"]:
        place = tmp_path / file["path"].lstrip("/")
        place.parent.mkdir(parents=True)
        place.write_text(file["content"])
    install, apply, check = (words[1:] for words in user_data["runcmd"] if words[0] == "kubeslice")

    assert cli(*install, "--root", tmp_path).exit_code == 0
    record = json.loads((tmp_path / "etc/kubeslice/input.json").read_text())
    recorded = [f"--config-dir={tmp_path}{record['config_dir']}", "--config", place, CAPACITY_FLAG]
    recorded.append(f"--protection={record['protect']}")
    assert cli(*apply, *recorded).exit_code == 0
    assert cli(*check, *recorded).exit_code == 0
    assert systemd.limits("podruntime.slice") == {"MemoryMin": GI, "CPUWeight": 568}
