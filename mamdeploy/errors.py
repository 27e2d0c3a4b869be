"""The errors that mamdeploy raises on purpose. Each message names the cause."""


class MamdeployError(Exception):
    """Base of every error below; the command line prints it and exits 1."""


class ModelError(MamdeployError):
    """A model cannot be read, is inconsistent, or cannot be run."""


class DataError(MamdeployError):
    """Samples cannot be read, or do not fit the model."""


class OutputError(MamdeployError):
    """A result cannot be written."""


class VerificationError(MamdeployError):
    """A written model does not compute what it should."""


class DeviceError(MamdeployError):
    """Code cannot be built for a target, or an emulator or a board does not run it."""


class BudgetError(MamdeployError):
    """A model needs more flash or RAM than it may have. `account` says what takes them."""

    def __init__(self, message: str, account: object) -> None:
        super().__init__(message)
        self.account = account


class MissingExtraError(MamdeployError, ModuleNotFoundError):
    """An optional dependency is not installed."""


class UsageError(MamdeployError):
    """An argument is out of range or contradicts another; the command line exits 2."""
