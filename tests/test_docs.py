"""The manual's `sh` and `python` blocks run, and its references are whole."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import click
import pytest

import kubeslice
from kubeslice.cli import main
from kubeslice.config.settings import SETTINGS

CHECKOUT = Path(__file__).parent.parent
PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name
)
def test_the_blocks_of_a_page_run_in_order(page, kubeslice_sandbox, tmp_path):
    shutil.copytree(CHECKOUT / "examples", tmp_path / "examples")
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    for language, code in BLOCK.findall(page.read_text()):
        command = ["bash", "-euo", "pipefail", "-c"] if language == "sh" else [sys.executable, "-c"]
        done = subprocess.run([*command, code], cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, f"{code}\n{done.stdout}{done.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


def test_the_references_have_every_option_and_public_name():
    context = click.Context(main)
    commands = [main.get_command(context, name) for name in main.list_commands(context)]
    options = {option.opts[-1] for command in commands for option in command.params} - {"--before-kubelet"}
    options -= {f"--{setting.flag}" for setting in SETTINGS}
    assert [
        option for option in sorted(options) if f"`{option}" not in (CHECKOUT / "docs/cli.md").read_text()
    ] == []
    names = [*kubeslice.__all__, *(name for name in vars(kubeslice.Node) if not name.startswith("_"))]
    assert [
        name for name in names if not re.search(rf"\b{name}\b", (CHECKOUT / "docs/api.md").read_text())
    ] == []
