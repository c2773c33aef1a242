import json

import pytest

import kubeslice


@pytest.fixture
def listing(tmp_path):
    """Writes these items as kubectl does, and returns the file."""

    def write(*items, encoding="utf-8"):
        text = json.dumps({"items": items, "kind": "List", "metadata": {}}, ensure_ascii=False, indent=4)
        (tmp_path / "cluster.json").write_text(text, encoding)
        return tmp_path / "cluster.json"

    return write


@pytest.fixture
def plan(listing):
    """By default it leaves 7068Mi on a `node`."""

    def run(*items, flags=("--kube-reserved=memory=1Gi",)):
        return kubeslice.plan_cluster(listing(*items), flags=flags)

    return run
