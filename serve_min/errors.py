"""Errors that are not bugs. Each message names the cause."""


class ServingError(ValueError):
    """A model or an input to it cannot be used."""


class OutputError(ServingError):
    """Writing there would replace something of the user's."""


class PhotoError(ServingError):
    """The bytes are not a photo that can be read."""


class PhotoTooLargeError(PhotoError):
    """The photo is past the byte or pixel limit."""


class BusyError(ServingError):
    def __init__(self) -> None:
        super().__init__("the server is busy; try again shortly")
