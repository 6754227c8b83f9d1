"""Photos in the classes' folders that seem to show none of the classes."""

from ..fitted import Fitted
from ..results.document import Section
from ..results.words import counted
from .commands import label_command
from .galleries import gallery, photo_rows

_MOST_SHOWN = 300


def section(fitted: Fitted) -> Section | None:
    """A stray that the user has corrected or left out is settled."""
    found = fitted.head.strays.found
    if not (strays := found[~fitted.study.settled[found]].tolist()):
        return None
    sentence = (
        f"Among the labelled photos, {counted(len(strays), 'seems', 'seem')} to show none of the "
        "classes. Such strays set no threshold, and the promises hold only for the rest."
    )
    out = Section("strays", "Stray photos", sentence, notes=[sentence])
    out.galleries = [gallery(fitted, "Least like any class first", strays, _MOST_SHOWN)]
    out.add_table("strays", "The same, as a table", photo_rows(fitted.study, strays))
    reason = "Leave out those that do not belong. If they do, add more photos like them."
    action = f"Look at {counted(len(strays), 'stray photo')}."
    out.advise(action, reason, label_command(fitted.study))
    return out
