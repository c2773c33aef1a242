"""The first step of `install` and `uninstall`: work out the files and the kubelet's new settings."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import attrs

from kubeslice.boot import units
from kubeslice.boot.files import FileChange
from kubeslice.boot.kubelet_files import NO_SETTINGS, config_drop_in, digest_of
from kubeslice.boot.kubelet_route import Route, find_route
from kubeslice.boot.last_start import LastStart
from kubeslice.boot.record import Record, format_record
from kubeslice.checks.boot import FLEETING_ETC
from kubeslice.checks.outranked import find_outranked
from kubeslice.config.arguments import Inputs, StrPath
from kubeslice.errors import RefusedError, bad_argument
from kubeslice.findings import Finding, quoted
from kubeslice.inputs.amounts import as_given
from kubeslice.inputs.desired import ApplyMode, Desired
from kubeslice.inputs.evaluate import as_kubelet_has_it
from kubeslice.inputs.node_state import NodeState
from kubeslice.installer.kubelet_drop_in import (
    by_hand,
    find_conflicts,
    patch_between,
    with_drop_in,
)
from kubeslice.installer.leftovers import files_to_keep, for_needed_slices
from kubeslice.installer.placement import Placed, kubelet_services, place
from kubeslice.installer.program import choose_program
from kubeslice.installer.recording import (
    add_to_recorded,
    earlier_record,
    evaluate_recorded,
    path_on_node,
    with_kubelet_drop_in,
)
from kubeslice.installer.reserving import (
    check_reserved_memory,
    floors_of_services,
    with_daemons_kind,
    with_filling_in,
    with_measured_memory,
)
from kubeslice.model.arguments import check_flags
from kubeslice.model.daemons import DAEMONS
from kubeslice.model.installed_files import (
    KUBELET_DROP_IN,
    KUBELET_FOLDER,
    LAST_START,
    RECORD_COPY,
    RECORDED_INPUT,
)


class InstallArguments(NamedTuple):
    """The arguments that `install` has and `uninstall` lacks."""

    typed: Inputs
    services: Sequence[str]
    timer: bool
    textfile: StrPath | None
    configure_kubelet: bool
    executable: StrPath | None
    replace: bool

    def checked(self) -> InstallArguments:
        """A copy with the services' full names. Raises `InputError` for a malformed argument."""
        check_flags(timer=self.timer, configure_kubelet=self.configure_kubelet, replace=self.replace)
        if isinstance(self.services, str):
            raise bad_argument("services is a string", f"pass a list: [{quoted(self.services)}]")
        return self._replace(
            services=[units.parse_service(name) for name in self.services],
            textfile=None if self.textfile is None else units.parse_textfile(os.fspath(self.textfile)),
        )


@attrs.frozen(kw_only=True)
class Proposal:
    node: NodeState
    """The node as it is before anything is written."""
    files: Mapping[str, units.Content]
    """All that is to be installed, in the order of writing. It is nearly empty for `uninstall`."""
    changes: Sequence[FileChange]
    placed: Placed = attrs.field(factory=dict)
    record: Record | None = None
    desired: Desired | None = None
    """What the boot unit would apply."""
    before: Desired | None
    after: Desired | None
    """What the kubelet's input says before and after the change. None if there is no kubelet."""
    findings: Sequence[Finding]

    @property
    def changes_settings(self) -> bool:
        return bool(self.before and self.after and self.before.written != self.after.written)

    @property
    def kubelet_settings(self) -> str:
        """The text of the drop-in for the kubelet's config."""
        return next(
            (str(text) for path, text in self.files.items() if path.endswith(KUBELET_DROP_IN)), NO_SETTINGS
        )

    def cleared_for(self, uids: Collection[str]) -> Proposal:
        """A copy that notes these pods in `LAST_START`, so that no start holds settings back for them."""
        if LAST_START not in self.files:
            return self
        note = LastStart(
            self.node.installed.last_start.drop_in, digest_of(self.kubelet_settings), sorted(uids)
        )
        files = {**self.files, LAST_START: note.as_text()}
        return attrs.evolve(self, files=files, changes=self.node.installed.changes_to(files, self.record))


def propose_install(arguments: InstallArguments, node: NodeState, *, is_image: bool) -> Proposal:
    earlier, findings = (None, []) if arguments.replace else earlier_record(node)
    inputs, route = _inputs_to_record(arguments, earlier, node, is_image=is_image)
    desired, about_input = evaluate_recorded(inputs, node, is_image=is_image)

    before, original = _kubelets_inputs(node, desired.options)
    after, settings = original, {}
    if route and original:
        text, after, conflicts = _settings_for_kubelet(route, original, desired, is_image=is_image)
        settings, findings = {route.drop_in: text}, [*findings, *conflicts]

    root, earlier = node.installed.root, earlier or Record()
    # An image keeps its recorded program, since the build machine usually has kubeslice elsewhere.
    images_program = earlier.program[0] if is_image and len(earlier.program) == 1 else None
    program = choose_program(arguments.executable or images_program, root)
    textfile = path_on_node(os.fspath(arguments.textfile), root) if arguments.textfile else earlier.textfile
    record = Record(
        inputs,
        program=tuple(program.command),
        services=tuple(
            sorted({*arguments.services, *earlier.services} - {*DAEMONS, *kubelet_services(node)})
        ),
        timer=arguments.timer or earlier.timer or bool(textfile),
        textfile=textfile,
        outranked={setting.name: setting.original for setting in find_outranked(desired, after)},
    )
    placed, about_services = place(record.services, desired)
    systemd_version, floors = node.unit_files.systemd_version(), floors_of_services(desired)
    files: dict[str, units.Content] = {
        **for_needed_slices(after, node),
        **({units.PROGRAM_COPY: program.copy} if program.copy else {}),
        # The kubelet runs on with its earlier settings, which its next start has to know.
        **({LAST_START: node.installed.last_start.as_text()} if route and not is_image else {}),
        **dict.fromkeys((RECORD_COPY, RECORDED_INPUT), format_record(record)),
        **units.render(
            record, placed, units.NodeTraits(kubelet_services(node), systemd_version, inputs.protect, floors)
        ),
        **settings,
        # An image has no /run. Its boot unit writes this drop-in.
        **(route.unit_files(record.program) if route and not is_image else {}),
    }
    findings += [
        *about_input,
        *program.findings,
        *about_services,
        *check_reserved_memory(desired, is_image=is_image),
    ]
    if not is_image and node.machine.keeps_etc_in_memory:
        findings.append(FLEETING_ETC)
    return Proposal(
        node=node,
        files=files,
        changes=node.installed.changes_to(files, record),
        placed=placed,
        record=record,
        desired=desired,
        before=before,
        after=after,
        findings=findings,
    )


def propose_uninstall(node: NodeState) -> Proposal:
    """Only the kubelet's input is read, so that a fault in the recorded input cannot block `uninstall`."""
    installed = node.installed
    before, after = _kubelets_inputs(node, (installed.record or Record()).inputs)
    files, notes = files_to_keep(after, node)
    return Proposal(
        node=node,
        files=files,
        changes=installed.changes_to(files, None),
        before=before,
        after=after,
        findings=[*installed.left_alone(), *notes],
    )


def _inputs_to_record(
    arguments: InstallArguments, earlier: Record | None, node: NodeState, *, is_image: bool
) -> tuple[Inputs, Route | None]:
    """Also returns the route to the kubelet, or None if the kubelet is not to be configured."""
    inputs = add_to_recorded(arguments.typed, earlier.inputs if earlier else None, node.installed.root)
    if not earlier and node.installed.record:
        # Nobody typed a measured amount, so --replace keeps it. Measuring at each run would make it drift.
        inputs = attrs.evolve(inputs, filled_memory=node.installed.record.inputs.filled_memory)
    route = None
    # Renewing an installation changes no amount. Asking for protection does.
    asks_for_protection = bool(inputs.protect and (arguments.configure_kubelet or arguments.typed.protect))
    if arguments.configure_kubelet or inputs.kubelet_drop_in:
        inputs = with_filling_in(inputs) if asks_for_protection else inputs
        route = _find_route(node, inputs, is_image=is_image)
        inputs = with_kubelet_drop_in(inputs, route.drop_in)
    inputs = with_daemons_kind(inputs, earlier, node, is_image=is_image)
    if asks_for_protection and not is_image:
        inputs = with_measured_memory(inputs, node)
    return inputs, route


def _find_route(node: NodeState, inputs: Inputs, *, is_image: bool) -> Route:
    """If there is no route, it raises `RefusedError` with the settings to add by hand."""
    try:
        return find_route(node.kubelet, node.kubelet_version)
    except RefusedError as refusal:
        (finding,) = refusal.findings
        if finding.fix or not node.kubelet:
            raise
        inputs = with_kubelet_drop_in(inputs, f"{KUBELET_FOLDER}/{KUBELET_DROP_IN}")
        desired, _ = evaluate_recorded(inputs, node, is_image=is_image)
        original = as_kubelet_has_it(node.kubelet, node, desired.options)
        raise RefusedError(attrs.evolve(finding, fix=by_hand(original, desired))) from None


def _kubelets_inputs(node: NodeState, options: Inputs) -> tuple[Desired | None, Desired | None]:
    """What the kubelet's input says with the installed settings, and without any."""
    if not (node.kubelet and node.configured_kubelet):
        return None, None
    return as_kubelet_has_it(node.configured_kubelet, node, options), as_kubelet_has_it(
        node.kubelet, node, options
    )


def _settings_for_kubelet(
    route: Route, original: Desired, desired: Desired, *, is_image: bool
) -> tuple[str, Desired, list[Finding]]:
    """The drop-in's text, what the kubelet makes of it, and an error for each setting that would be lost."""
    if desired.mode is ApplyMode.CREATE_ONLY:  # Input that is absent changes no setting.
        text = desired.node.installed.kubelet_settings
        return text, with_drop_in(route, text, desired), []
    # An image gets no amount that depends on the machine's size. Its first boot fills those in.
    patch = patch_between(original.written, as_given(desired.written) if is_image else desired.written)
    text = config_drop_in(patch, None if is_image else desired.capacity)
    result = with_drop_in(route, text, desired)
    return text, result, list(find_conflicts(patch, result, route))
