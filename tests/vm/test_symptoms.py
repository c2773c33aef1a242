"""The manual's table of symptoms quotes what a real kubelet says."""

import re
from pathlib import Path

import pytest

from . import images

pytestmark = pytest.mark.ci
DOCS = Path(__file__).parents[2] / "docs"


def test_the_quoted_lines_are_in_the_kubelets_program():
    exits = (
        (DOCS / "checking.md").read_text().partition("## The kubelet exits")[2].partition("## The node")[0]
    )
    quoted = [line for cell in re.findall(r"(?m)^\| (.*?) \|", exits) for line in re.findall("`(.*?)`", cell)]
    program = images.kubelet_program().read_bytes()
    assert len(quoted) > 10
    assert [line for line in quoted if line.encode() not in program] == []
