"""Text that stays text in a spreadsheet."""

import re


def defused(cell: object) -> object:
    """A spreadsheet would run a cell that starts like a formula; an apostrophe keeps it text."""
    if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")):
        return cell if re.fullmatch(r"-\d+(\.\d+)?", cell) else f"'{cell}"
    return cell
