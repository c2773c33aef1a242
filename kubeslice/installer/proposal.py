"""The second step of `install` and `uninstall`: work out the files and the kubelet's new settings."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import attrs

from kubeslice.boot import units
from kubeslice.boot.kubelet_route import Route, find_route
from kubeslice.boot.record import format_record
from kubeslice.checks.boot import FLEETING_ETC
from kubeslice.config.arguments import Inputs, StrPath
from kubeslice.errors import KubesliceError, RefusedError, bad_argument
from kubeslice.findings import Finding, info, quoted
from kubeslice.inputs.desired import ApplyMode, Desired
from kubeslice.inputs.resolve import as_kubelet_has_it, resolve
from kubeslice.installer.kubelet_drop_in import EMPTY_DROP_IN, by_hand, make_drop_in, with_text
from kubeslice.installer.placement import Placed, place
from kubeslice.installer.program import choose_program
from kubeslice.installer.recording import (
    add_to_record,
    earlier_record,
    on_node,
    resolve_record,
    with_kubelet_drop_in,
)
from kubeslice.installer.reserving import (
    check_reserved_memory,
    floors_of_services,
    with_daemons_kind,
    with_filling_in,
    with_measured_memory,
)
from kubeslice.installer.survey import Survey
from kubeslice.kubelet.node_kubelet import NodeKubelet
from kubeslice.model.arguments import check_flags
from kubeslice.model.daemons import DAEMONS
from kubeslice.model.installed_files import KUBELET_DROP_IN, KUBELET_FOLDER, RECORDED_INPUT, SLICES_DROP_IN
from kubeslice.slices.needed import lost_at_reboot, slices_drop_in, slices_drop_in_path


class Request(NamedTuple):
    """The arguments of `install`."""

    typed: Inputs
    services: Sequence[str]
    timer: bool
    textfile: StrPath | None
    configure_kubelet: bool
    executable: StrPath | None
    replace: bool

    def checked(self) -> Request:
        """The same, with its names in full. Raises `InputError` for an argument that is wrong in itself."""
        check_flags(timer=self.timer, configure_kubelet=self.configure_kubelet, replace=self.replace)
        if isinstance(self.services, str):
            raise bad_argument("services is a string", f"pass a list: [{quoted(self.services)}]")
        return self._replace(
            services=[units.parse_service(name) for name in self.services],
            textfile=None if self.textfile is None else units.parse_textfile(os.fspath(self.textfile)),
        )


class KubeletState(NamedTuple):
    kubelet: NodeKubelet
    own: Desired
    """What that kubelet's input says."""


@attrs.frozen(kw_only=True)
class Proposal:
    files: Mapping[str, units.Content]
    """All that is to be installed, in the order of writing. It is nearly empty for `uninstall`."""
    placed: Placed = attrs.field(factory=dict)
    record: Inputs | None = None
    desired: Desired | None = None
    """What the boot unit would apply."""
    before: KubeletState | None = None
    after: KubeletState | None = None
    """Both are None if the node has no kubelet."""
    findings: Sequence[Finding] = ()


def propose_install(request: Request, node: Survey) -> Proposal:
    installed, keeps = node.installed, not request.replace
    earlier, findings = earlier_record(installed) if keeps else (None, [])
    record = add_to_record(request.typed, earlier, installed.root)
    route = None
    # Renewing an installation changes no amount. Asking for protection does.
    is_asked = bool(record.protect and (request.configure_kubelet or request.typed.protect))
    if request.configure_kubelet or record.kubelet_drop_in:
        record = with_filling_in(record) if is_asked else record
        route = _find_route(node, record)
        record = with_kubelet_drop_in(record, route.drop_in)
    record = with_daemons_kind(record, node, keeps=keeps)
    if is_asked and not node.is_image:
        record = with_measured_memory(record, node)
    desired, about_input = resolve_record(record, node.machine, is_image=node.is_image)

    before = after = _state_of(node.kubelet, desired)
    for_kubelet: dict[str, units.Content] = {}
    if route:
        if desired.mode is ApplyMode.CREATE_ONLY:  # Input that is absent changes no setting.
            drop_in = with_text(route, desired, str(installed.files.get(route.drop_in, EMPTY_DROP_IN)))
        else:
            drop_in = make_drop_in(route, desired, is_image=node.is_image)
        after, findings = (
            KubeletState(drop_in.delivery.kubelet, drop_in.result),
            [*findings, *drop_in.conflicts],
        )
        # An image has no /run. Its boot unit writes the copy.
        for_kubelet = {route.drop_in: drop_in.text, **({} if node.is_image else drop_in.delivery.unit_files)}
    elif installed.kubelet_drop_in:
        after = _state_of(node.kubelet and node.kubelet.without_own_drop_in(), desired)

    services = [*DAEMONS, *node.kubelet_units, *request.services, *(installed.services if keeps else ())]
    placed, about_services = place(services, desired, node)
    program = choose_program(request.executable or _program_of_image(node, request), installed.root)
    traits = units.NodeTraits(
        node.kubelet_units, node.unit_files.systemd_version(), record.protect, floors_of_services(desired)
    )
    files: dict[str, units.Content] = {
        **_for_needed_slices(after, node),
        **({units.PROGRAM_COPY: program.copy} if program.copy else {}),
        RECORDED_INPUT: format_record(record),
        **units.render(program.command, placed, traits, _choose_timer(request, node)),
        **for_kubelet,
    }
    findings += [*about_input, *program.findings, *about_services, *check_reserved_memory(desired, node)]
    if not node.is_image and node.machine.keeps_etc_in_memory:
        findings.append(FLEETING_ETC)
    return Proposal(
        files=files,
        placed=placed,
        record=record,
        desired=desired,
        before=before,
        after=after,
        findings=findings,
    )


def propose_uninstall(node: Survey) -> Proposal:
    """Faulty input does not bar the way back, so the kubelet's own is all that is read."""
    installed, before, after = node.installed, None, None
    if node.kubelet:
        checked = _nodes_input(node)
        before, after = (
            _state_of(each, checked) for each in (node.kubelet, node.kubelet.without_own_drop_in())
        )
    files = _for_needed_slices(after, node) if installed.files else {}
    notes = [
        info("kept-for-boot", f"{path} stays, since the kubelet exits without its slices") for path in files
    ]
    return Proposal(files=files, before=before, after=after, findings=[*installed.left_alone(), *notes])


def _nodes_input(node: Survey) -> Desired:
    try:
        return resolve(Inputs(), root=node.machine.root, allow_image=True)
    except KubesliceError:
        return resolve(None, root=node.machine.root, allow_image=True)


def _state_of(kubelet: NodeKubelet | None, desired: Desired) -> KubeletState | None:
    return KubeletState(kubelet, as_kubelet_has_it(kubelet, desired)) if kubelet else None


def _find_route(node: Survey, record: Inputs) -> Route:
    try:
        return find_route(node.kubelet, node.kubelet_version)
    except RefusedError as refusal:
        (finding,) = refusal.findings
        if finding.fix or not node.kubelet:
            raise
        record = with_kubelet_drop_in(record, f"{KUBELET_FOLDER}/{KUBELET_DROP_IN}")
        desired, _ = resolve_record(record, node.machine, is_image=node.is_image)
        raise RefusedError(attrs.evolve(finding, fix=by_hand(node.kubelet, desired))) from None


def _for_needed_slices(state: KubeletState | None, node: Survey) -> dict[str, units.Content]:
    """The kubelet has to start even if kubeslice is gone. While its needs are unknown, the drop-in stays."""
    kubelet = state and state.kubelet
    if not (state and kubelet and kubelet.unit and kubelet.has_config) or kubelet.layers.unreadable:
        return node.installed.named(SLICES_DROP_IN)
    lost = lost_at_reboot(kubelet, state.own)
    return {slices_drop_in_path(kubelet.unit): slices_drop_in(lost)} if lost else {}


def _program_of_image(node: Survey, request: Request) -> str | None:
    """This machine's own kubeslice is seldom the image's, so an image keeps the program that it has."""
    command = node.installed.command
    return command[0] if node.is_image and not request.replace and command[1:2] == ["apply"] else None


def _choose_timer(request: Request, node: Survey) -> units.Timer | None:
    if request.textfile is not None:
        return units.Timer(on_node(os.fspath(request.textfile), node.installed.root))
    earlier = None if request.replace else node.installed.timer
    return earlier or (units.Timer() if request.timer else None)
