import sys
import tempfile
from pathlib import Path

from ..live_node import LiveNode, build_stand_in

with tempfile.TemporaryDirectory() as scratch:
    node = LiveNode(Path(scratch, "node"), build_stand_in(Path(scratch)))
    with node.sandbox:
        sys.exit(node.play_histories(range(int(sys.argv[1]), int(sys.argv[2]) + 1)))
