"""The error for numbers that a method cannot work with."""


class DataError(ValueError):
    """The arrays are unfit for this method, and the message says why."""
