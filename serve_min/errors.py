"""Errors that are not bugs. Each message names the cause, and `status` is the server's reply."""

from http import HTTPStatus


class ServingError(ValueError):
    """A model or an input to it cannot be used."""

    status = HTTPStatus.BAD_REQUEST


class OutputError(ServingError):
    """Writing there would replace something of the user's."""


class PhotoError(ServingError):
    """The bytes are not a photo that can be read."""


class PhotoTooLargeError(PhotoError):
    """The photo is past the byte or pixel limit."""

    status = HTTPStatus.REQUEST_ENTITY_TOO_LARGE


class BusyError(ServingError):
    status = HTTPStatus.SERVICE_UNAVAILABLE

    def __init__(self) -> None:
        super().__init__("the server is busy; try again shortly")
