"""The error that a model's users can mend."""


class ServingError(ValueError):
    """A model or an input to it cannot be used, and the message says why."""
