"""Every error that symcrb raises on purpose."""


class SymcrbError(Exception):
    """The base of all symcrb errors."""


class ModelError(SymcrbError, ValueError):
    """A declaration or a value is wrong."""


class RegularityError(SymcrbError):
    """The Cramér-Rao bound does not apply to this model."""


class NoFormulaError(SymcrbError):
    """No formula was found; `evaluate` may still give numbers. `reason` is the bare cause."""

    def __init__(self, message: str = "", reason: str | None = None) -> None:
        super().__init__(message)
        self.reason = reason or message

    def about(self, what: str) -> "NoFormulaError":
        """The same refusal, as the user who asked for `what` should read it."""
        message = f"{what} has no formula: {self.reason}. Use evaluate for numbers"
        return NoFormulaError(message, self.reason)


class AccuracyError(SymcrbError):
    """A number could not be settled to the accuracy that was promised."""


class LimitError(SymcrbError):
    """The job is past one of the documented size limits."""


class MovingRegionError(ModelError, RegularityError):
    """A selection region depends on a parameter: a wrong declaration, and an irregular one."""
