"""The error that a model's users can mend."""


class ServingError(ValueError):
    """A model or an input to it cannot be used, and the message says why."""


class OutputError(ServingError):
    """Writing there would replace something of the user's."""


class PhotoError(ServingError):
    """The bytes are not a photo that can be read; the message says why."""


class PhotoTooLargeError(PhotoError):
    """The photo is past the byte, pixel or memory limit."""
