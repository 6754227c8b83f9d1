"""The error that users can mend."""


class InputError(ValueError):
    """What the user gave cannot be used, and the message says why. Any other error is our bug."""
