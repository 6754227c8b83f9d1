"""What was decided about the rows, which the user should be told."""

from dataclasses import dataclass, field

from .split import Role


@dataclass
class SplitNotes:
    """home: the name of the source that gives the classes.

    foreign_classes: a role, a source, and that source's labels that got the role.
    made_splits: a role that was drawn, its share, and the role that it was drawn from.
    searched_rows: how many were searched for related photos, if not all.
    corrected_rows: those that a line of the corrections file changes.
    idle_labels: by source, labels from the corrections file that train nothing.
    """

    home: str
    foreign_classes: list[tuple[Role, str, list[str]]] = field(default_factory=list)
    made_splits: list[tuple[Role, float, Role]] = field(default_factory=list)
    leaked: dict[Role, int] = field(default_factory=dict)
    unsplit_rows: int = 0
    test_may_be_seen: bool = False
    rows_in_runs: int = 0
    groups_restart: bool = False
    searched_rows: int | None = None
    corrected_rows: list[int] = field(default_factory=list)
    idle_labels: dict[str, int] = field(default_factory=dict)
