"""The error for numbers that a method cannot work with, and the warning for too few."""


class DataError(ValueError):
    """The arrays are unfit for this method, and the message says why."""


class PromiseWarning(UserWarning):
    """A target cannot be promised, so the answers that it would have covered go to review."""
