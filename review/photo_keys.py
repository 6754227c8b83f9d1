"""A hidden file beside a table of ours, which says which photo each of its paths meant.

So labels reach the right photos even if those move, or their names are reused, before the table
comes back.
"""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from lastlayer.cache.errors import InputError

from .answer_files import as_written


@dataclass(frozen=True)
class PhotoKey:
    """digests, chosen and suggested go by path. The last four fields are a sheet's.

    store: where its labels belong, from its folder. after: the id of that store's last record.
    """

    digests: dict[str, str] = field(default_factory=dict)
    chosen: dict[str, str] = field(default_factory=dict)
    suggested: dict[str, str] = field(default_factory=dict)
    store: str = ""
    after: int = 0

    def digest(self, cell: str) -> str:
        """Empty for a path that the table was not written with."""
        return self.digests.get(as_written(cell), "")

    def save(self, table: Path) -> None:
        _file(table).write_text(json.dumps(asdict(self)))

    @staticmethod
    def of(table: Path) -> "PhotoKey":
        if not (file := _file(table)).exists():
            return PhotoKey()
        try:
            return PhotoKey(**json.loads(file.read_text()))
        except (ValueError, TypeError) as error:
            raise InputError(f"{file} is damaged: delete it, to go by the paths alone") from error


def _file(table: Path) -> Path:
    return table.resolve().with_name(f".{table.name}.photos.json")
