"""The fleet examples, run by the real tools against a private systemd and a node's files in a folder."""

import json
import os
import re
import shutil
import subprocess
import sys
from hashlib import sha256
from pathlib import Path

import jsonschema
import pytest
import yaml

import kubeslice
from kubeslice.model.quantity import parse_quantity

from ..config.support import HEADER
from ..inputs.distributions import Root, kubeadm
from ..package.building import build_one_file
from ..vm import cache
from ..vm.shipping import cloud_init_script

EXAMPLES = Path(__file__).parents[2] / "examples"
PROGRAMS = Path(sys.executable).parent
CONFIG = """\
kubeReserved: {memory: 64Mi}
kubeReservedCgroup: /podruntime.slice
enforceNodeAllocatable: [pods, kube-reserved]
"""


# These folders take the place of the machine's own, in a mount namespace that ends with the command.
AS_NODE = """
mount --bind "$0/etc" /etc && mount --bind "$0/usr/local/bin" /usr/local/bin &&
    mount --bind "$0/var/lib" /var/lib && mount --bind "$0/run" /run || exit 125
exec "$@"
"""


@pytest.fixture(scope="module")
def one_file(tmp_path_factory):
    return build_one_file(tmp_path_factory.mktemp("dist"))


class KubeadmNode(Root):
    """A node that has kubeadm's unit and no kubeslice. Its systemd is the private one."""

    def __init__(self, path):
        super().__init__(path)
        for folder in ("etc", "run", "usr/local/bin", "var/lib"):
            (path / folder).mkdir(parents=True)
        for name in ("passwd", "group"):
            shutil.copy(f"/etc/{name}", path / "etc")
        for name, text in kubeadm("/etc/default/kubelet").units.items():
            self.put(name.replace("/usr/lib", "/etc"), text)

    def join(self):
        self.put("/var/lib/kubelet/config.yaml", f"{HEADER}cgroupDriver: systemd\n")

    def execute(self, *command, status=0):
        environment = {
            "HOME": str(self.path),
            "XDG_CACHE_HOME": str(self.path),
            "PATH": f"/usr/local/bin:{PROGRAMS}:/usr/bin:/bin",
            "LC_ALL": "C.UTF-8",
            "ANSIBLE_PIPELINING": "1",
        }
        done = subprocess.run(
            ["unshare", "--mount", "sh", "-c", AS_NODE, self.path, *command],
            env={**os.environ, **environment},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout


@pytest.fixture
def node(systemd, tmp_path):
    return KubeadmNode(tmp_path / "node")


def assert_kubelet_reserves_the_floor(node, systemd):
    drop_in = next(node.path.glob("etc/kubeslice/kubelet.conf.d/*.conf")).read_text()
    reserved = yaml.safe_load(drop_in)["kubeReserved"]["memory"]
    floors = systemd.limits("podruntime.slice")
    assert 200 * 2**20 <= floors["MemoryMin"] <= floors["MemoryLow"] < parse_quantity(reserved)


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
    floors = systemd.limits("podruntime.slice")
    assert 200 * 2**20 <= floors["MemoryMin"] <= floors["MemoryLow"] < 1465 * 2**20
    assert systemd.get("podruntime.slice", "MemorySwapMax") == 0
    assert kubeslice.load_node_config(tmp_path / "image") == kubeslice.load_config(config, protect="full")

    config.write_text(CONFIG.replace("64Mi", "64MB"))
    result = run()
    assert result.returncode == 1
    assert result.stderr.startswith(f"{config}:1")


def test_the_playbook_changes_once_and_not_in_check_mode(systemd, node, one_file):
    node.join()

    def changed_tasks(*options, **variables):
        # The private systemd does not read the node's units, so it could not start the timer.
        # The amount is typed, since a measured one would depend on what else this machine runs.
        usual = ["--protection=full", "--configure-kubelet", "--kube-reserved=memory=1Gi"]
        variables.setdefault("kubeslice_install_options", usual)
        variables.update(ansible_python_interpreter=sys.executable, kubeslice_file=str(one_file))
        command = ["ansible-playbook", "--inventory=localhost,", "--connection=local", *options]
        output = node.execute(
            *command, "--extra-vars", json.dumps(variables), EXAMPLES / "ansible/playbook.yaml"
        )
        return int(re.search(r"changed=(\d+)", output)[1])

    assert changed_tasks("--check") == 1
    assert (systemd.slices(), list(node.path.glob("[eu]*/**/*kubeslice*"))) == ({"system.slice"}, [])
    assert changed_tasks("--skip-tags=check") == 2
    node.execute("kubeslice", "apply")  # The boot unit would run this.
    assert (node.path / "usr/local/bin/kubeslice").read_bytes() == one_file.read_bytes()
    assert_kubelet_reserves_the_floor(node, systemd)
    assert changed_tasks("--check", kubeslice_install_options=["--service=iscsid"]) == 1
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


def script_of(user_data, one_file, checksum):
    """The private systemd does not read the node's units. The guest's test starts the timer too."""
    return cloud_init_script(
        [line.replace(" --timer", "") for line in user_data["runcmd"]], one_file, checksum
    )


def test_the_user_data_prepares_a_node_that_has_not_joined_yet(systemd, node, user_data, one_file):
    node.execute("sh", "-c", script_of(user_data, one_file, sha256(one_file.read_bytes()).hexdigest()))
    node.join()
    # On a node, the kubelet's start does the work of these two.
    node.execute("sh", "-c", "kubeslice install && kubeslice apply")
    node.execute("kubeslice", "check")
    assert_kubelet_reserves_the_floor(node, systemd)


def test_the_user_data_installs_no_damaged_download(node, user_data, one_file):
    assert "FAILED" in node.execute("sh", "-c", script_of(user_data, one_file, "0" * 64), status=1)
    assert list(node.path.glob("usr/local/bin/*")) == []
