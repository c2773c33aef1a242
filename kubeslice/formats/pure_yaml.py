"""The YAML parser for a PyYAML that has no libyaml, as in kubeslice.pyz."""

from __future__ import annotations

import re

import yaml

_UNESCAPED_TAB = re.compile(r"(?<!\\)\t")


class PureLoader(yaml.SafeLoader):
    """libyaml and the kubelet take a tab for a space except in indentation. PyYAML's own scanner does not."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        # The scanner only looks at this copy. It cuts values from the original, so they keep their tabs.
        self._spaced = re.sub(r"\S.*", lambda rest: _UNESCAPED_TAB.sub(" ", rest[0]), text) + "\0"

    def peek(self, index: int = 0) -> str:
        char: str = self._spaced[self.pointer + index]
        return " " if char == "\t" and self.flow_level else char
