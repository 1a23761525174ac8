"""Kueue's Configuration as the settings of a Berth config."""

from decimal import Decimal

from berth.importers.configs.draft import Draft
from berth.importers.configs.manifest_fields import Field
from berth.model.durations import unit_millis
from berth.wire.problems import show_name, show_names

_START_TIMEOUT_SECONDS = {"v1beta1": 5 * 60, "v1beta2": 30 * 60}


def add_configuration(draft: Draft, manifest: Field, version: str) -> None:
    sharing = manifest["fairSharing"]
    # v1beta2 dropped `enable`: there, the section is on if it is present.
    has_switch = version == "v1beta1" or sharing["enable"].value is not None
    if is_fair := sharing["enable"].is_true() if has_switch else sharing.value is not None:
        draft.define(("settings", "fairSharing"), True, sharing.origin)
    if sharing["preemptionStrategies"].value:
        sharing["preemptionStrategies"].copy_to(("settings", "fairSharingStrategies"))
    ignored = manifest["resources"]["excludeResourcePrefixes"]
    ignored.copy_to(("settings", "ignoredResources"))
    _start_timeout(draft, manifest, version)
    _usage(draft, manifest["admissionFairSharing"], is_fair)

    rest = [field for field, _ in manifest.unread() if field.origin.at[:-1] == manifest.origin.at]
    if controller := [str(field.origin.at[-1]) for field in rest]:
        problem = f"these have no counterpart, and are ignored: {show_names(controller, 30)}"
        manifest.warn(problem, "They run Kueue's controller and decide nothing.")


def _start_timeout(draft: Draft, manifest: Field, version: str) -> None:
    ready, at = manifest["waitForPodsReady"], ("settings", "startTimeoutSeconds")
    timeout, enable, gates = ready["timeout"], ready["enable"], manifest["featureGates"]
    # v1beta2 dropped `enable`: there it is on, with or without the section.
    is_on = enable.is_true() or (version != "v1beta1" and enable.value is None)
    if gates["DisableWaitForPodsReady"].is_true() or not is_on:
        return
    if timeout.text() is None:
        draft.defaults[at] = _START_TIMEOUT_SECONDS[version], timeout.origin
    else:
        draft.define(at, _seconds(timeout), timeout.origin)


def _usage(draft: Draft, section: Field, among_queues: bool) -> None:
    half_life = section["usageHalfLifeTime"]
    if section.value is None or not section.start_at(("settings", "usage")):
        return
    if half_life.text() in (None, "0", "0s"):
        remedy = "Berth's default of 7 days applies."
        half_life.warn("is not set, so Kueue would remember no use", remedy)
    elif seconds := _seconds(half_life):
        draft.define(("settings", "usage", "halfLifeSeconds"), seconds, half_life.origin)
    if among_queues:
        section.warn(
            "becomes settings.usage, so with fairSharing past use also orders the queues of a "
            "cohort, which it does not in Kueue",
            "It evicts nothing. Without this section, use is remembered only among users.",
        )


def _seconds(duration: Field) -> Decimal:
    """A Go duration, such as `1h30m`."""
    text = duration.text() or "0"
    if (millis := 0 if text == "0" else unit_millis(text)) is None:
        duration.refuse(f"{show_name(text)} is not a duration", "Write it like 90s, 5m or 1h30m.")
    return Decimal(millis or 0) / 1000
