"""The error for numbers that a method cannot work with, and what a fit warns of."""


class DataError(ValueError):
    """The arrays are unfit for this method, and the message says why."""


class PromiseWarning(UserWarning):
    """A target cannot be promised, so the answers that it would have covered go to review."""


class RelatedRowsWarning(UserWarning):
    """Many rows seem not to be independent, and no given groups say so."""
