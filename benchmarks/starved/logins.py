"""Logs in to the guest from the host, each time that the observer creates its new pod."""

from __future__ import annotations

import http.client
import json
import ssl
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks.starved.observer import LOGGED_IN, MOST_SECONDS, NEW_POD
from tests.vm.cluster import PKI
from tests.vm.control_plane import TOKEN
from tests.vm.guest import Guest
from tests.vm.inside.pod_api import PODS
from tests.vm.ssh import start_sshd

SHELL = f"bash -lc 'uptime && touch {LOGGED_IN}'"


@contextmanager
def logins_beside_new_pods(guest: Guest) -> Iterator[None]:
    log_in, is_over = ["timeout", str(MOST_SECONDS), *start_sshd(guest), SHELL], threading.Event()
    trust = ssl.create_default_context(cadata=guest.run(f"cat {PKI}/ca.crt").stdout)
    trust.check_hostname = False  # The certificate has the address at which the guest sees the server.
    server = http.client.HTTPSConnection("127.0.0.1", guest.api_port, context=trust)

    def watch() -> None:
        seen = {None}
        while not is_over.wait(0.2):
            server.request("GET", f"{PODS}/{NEW_POD}", headers={"Authorization": f"Bearer {TOKEN}"})
            if (uid := json.load(server.getresponse())["metadata"].get("uid")) not in seen:
                seen.add(uid)
                subprocess.run(log_in, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, check=False)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    finally:
        is_over.set()
        watcher.join()
