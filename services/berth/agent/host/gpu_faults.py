"""Whether a GPU is fit for new work, after NVIDIA's "GPU Memory Error Management"."""

from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

# NVML_FI_DEV_GET_GPU_RECOVERY_ACTION, which older editions of the module do not name.
_RECOVERY_ACTION = 230
_ACTIONS = {
    1: "a reset",
    2: "a reboot",
    3: "an end to its peer-to-peer traffic",
    4: "a reset once its work has ended",
}


def uncorrected_errors(nvml: Any, gpu: object) -> int:
    """Since the driver loaded, or the GPU was reset."""
    kind = nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED
    return int(nvml.nvmlDeviceGetTotalEccErrors(gpu, kind, nvml.NVML_VOLATILE_ECC))


def fault_of(nvml: Any, gpu: object) -> str | None:
    """Raises `NVMLError` for a GPU that has stopped answering."""

    def ask(read: Callable[[], T]) -> T | None:
        try:
            return read()
        except nvml.NVMLError as error:
            if error.value in (nvml.NVML_ERROR_GPU_IS_LOST, nvml.NVML_ERROR_RESET_REQUIRED):
                raise
            return None

    # A remap that is only pending is no fault: the bad page is already out of use.
    if ask(lambda: nvml.nvmlDeviceGetRemappedRows(gpu)[3]):
        return "a row of its memory could not be remapped"
    if ask(lambda: nvml.nvmlDeviceGetRetiredPagesPendingStatus(gpu)):
        return "bad pages of its memory stay in use until the driver is reloaded"
    field = ask(lambda: nvml.nvmlDeviceGetFieldValues(gpu, [_RECOVERY_ACTION])[0])
    if field is not None and field.nvmlReturn == nvml.NVML_SUCCESS:
        if action := field.value.uiVal:
            return f"the driver asks for {_ACTIONS.get(action, f'recovery action {action}')}"
        return None
    # An older driver does not say whether an error was contained.
    if ask(lambda: uncorrected_errors(nvml, gpu)):
        return "it has had uncorrected memory errors since its last reset"
    return None
