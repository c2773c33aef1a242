"""A node's /etc and /var in a folder, for commands that look for their input by themselves."""

import json
import subprocess
import sys

# The folder is laid over the machine's own, read-only and in a mount namespace that ends with the command.
OVERLAY = """
for top in etc var; do
    mount -t overlay overlay -o "lowerdir=$0/$top:/$top" "/$top" || exit 125
done
mount -t tmpfs tmpfs /run || exit 125
exec "$@"
"""


class NodeFiles:
    def __init__(self, root):
        self.root = root
        for top in ("etc", "var"):
            (root / top).mkdir(parents=True, exist_ok=True)

    def put(self, path, text):
        place = self.root / path.lstrip("/")
        place.parent.mkdir(parents=True, exist_ok=True)
        place.write_bytes(text if isinstance(text, bytes) else text.encode())
        return place

    def run(self, *arguments, exit_code=0):
        """Run the command line as on this node, and return its JSON."""
        command = [sys.executable, "-m", "kubeslice", *map(str, arguments), "--output=json"]
        done = subprocess.run(
            ["unshare", "--mount", "sh", "-c", OVERLAY, self.root, *command], capture_output=True, text=True
        )
        assert done.returncode == exit_code, done.stdout + done.stderr
        return json.loads(done.stdout)
