"""The calls that were made after a call with a list of pods. The list must not undo any of them.

A list's orphans are known only once systemd has answered, and other calls can arrive in that time. The
reconciler's list may also miss every call that was unfinished when the reconciler began to fetch it.
"""

from __future__ import annotations

from collections.abc import Callable

import attrs

from kubeslice.manifests.lists import PodList


@attrs.define(eq=False)
class LaterCalls:
    wanted: set[str] = attrs.field(factory=set)
    """Pods that a later call has ensured, listed or started a container in. They are never orphans."""
    decided: set[str] = attrs.field(factory=set)
    """Pods that a later call has ensured or removed."""
    has_list: bool = False
    survivors: set[str] | None = None
    """Pods that are in every later list that prunes. None if no later list prunes."""
    before_wanted: Callable[[str], None] = lambda uid: None
    """Lets the older list queue its removal before a later call brings the pod back."""

    def want(self, uid: str) -> None:
        if uid not in self.wanted:
            self.wanted.add(uid)
            self.before_wanted(uid)

    def add_list(self, given: PodList, *, prune: bool) -> None:
        uids = given.uids
        self.has_list = True
        for uid in uids:
            self.want(uid)
        self.decided |= uids
        if prune and not given.uncertain:
            self.survivors = uids if self.survivors is None else uids & self.survivors

    def overrule(self, uid: str) -> bool:
        """Whether the older list must not ensure this pod."""
        return uid in self.decided or (self.survivors is not None and uid not in self.survivors)


class OpenLists:
    """The lists whose orphans are not known yet. None stands for a list that is still being fetched."""

    def __init__(self) -> None:
        self._lists: dict[LaterCalls, tuple[PodList, bool] | None] = {}

    def note_pod(self, uid: str, *, is_wanted: bool) -> None:
        for later in self._lists:
            later.decided.add(uid)
            if is_wanted:
                later.want(uid)

    def open(self, given: PodList, *, prune: bool) -> LaterCalls:
        for earlier in self._lists:
            earlier.add_list(given, prune=prune)
        later = LaterCalls()
        self._lists[later] = given, prune
        return later

    def open_for_fetching(self, busy_pods: set[str]) -> LaterCalls:
        later = LaterCalls(set(busy_pods), set(busy_pods))
        for given, prune in filter(None, self._lists.values()):
            later.add_list(given, prune=prune)
        self._lists[later] = None
        return later

    def close(self, later: LaterCalls) -> None:
        self._lists.pop(later, None)
