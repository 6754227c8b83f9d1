"""What a person means by the text in a label cell, in any file or on the page."""

import re

from lastlayer.cache.label_store import Kind

from .names import ClassIndex, as_displayed, is_placeholder, key, placeholders

_NO_CLASS_WORDS = re.compile(r"\W*(none of (these|them|those|the (above|classes))|no class)\W*")
_SKIP_WORDS = re.compile(r"\W*(skip(ped)?|unsure|not sure|(do ?n.?t|cannot|can.?t) (know|tell))\W*")
_ONLY_PUNCTUATION = re.compile(r"[-\u2010-\u2015?./]+")


def read_label(cell: str, classes: ClassIndex) -> tuple[Kind, str]:
    """A LABEL with its name, or else SKIP or NO_CLASS. An empty cell is a SKIP.

    A class comes first, however it looks, and is given as `classes` spells it. A name that is no
    class comes back as it was typed.
    """
    # Our CSV files put an apostrophe before text that a spreadsheet would run as a formula.
    typed = as_displayed(cell)
    plain = typed.removeprefix("'").strip()
    for reading in (typed, plain):
        if (number := classes.find(reading)) is not None:
            return Kind.LABEL, classes.names[number]
    if (number := classes.find_number(plain)) is not None:
        return Kind.LABEL, classes.names[number]
    if _NO_CLASS_WORDS.fullmatch(key(plain)):
        return Kind.NO_CLASS, ""
    is_skip = _SKIP_WORDS.fullmatch(key(plain)) or _ONLY_PUNCTUATION.fullmatch(typed)
    is_minus_one = plain.startswith("-1") and plain in placeholders([plain, *classes.names])
    if not plain or is_skip or is_minus_one or is_placeholder(plain):
        return Kind.SKIP, ""
    return Kind.LABEL, plain
