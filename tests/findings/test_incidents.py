"""What `incidents` says beside the incidents."""

import kubeslice

from ..helpers import cli_json
from ..postmortem.journals import BOOT, KUBELET, LATER, klog, stopped, write_journal
from .support import found


def incidents(folder, *options):
    findings = cli_json("incidents", "--root", folder.path, *options)["findings"]
    return {(finding["code"], finding["severity"]) for finding in findings}


async def test_there_is_no_journal(folder):
    assert await found(kubeslice.incidents(root=folder.path)) == {("no-journal", "error")}


def test_the_journal_ends_soon_after_the_kubelet_and_before_the_time_asked_for(folder):
    write_journal(folder.path, [*BOOT, *klog("Running"), *stopped(KUBELET), 60, *LATER])
    assert incidents(folder) == {("daemon-down", "warning")}
    assert ("journal-incomplete", "warning") in incidents(folder, "--since=2100-01-01")
