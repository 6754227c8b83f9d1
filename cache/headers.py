"""Which column of a user's table holds the paths, the labels and the splits."""

import re
from collections.abc import Callable, Mapping, Sequence

import pandas as pd

from .errors import InputError
from .records import split_name

Headers = Mapping[str, str]  # our name for a column, to the user's
# For each of our columns its other names, the likelier ones first.
OTHER_NAMES = {
    "path": (
        {"filename", "file", "fname", "filepath", "image", "imagepath", "imagename", "imagefile"}
        | {"img", "imgpath", "imgname", "photo"},
        {"imageid", "imgid", "photoid", "fileid"},
        {"id"},
    ),
    "label": (
        {"labels", "labelname", "class", "classname", "category", "categoryname"},
        {"target", "labelid", "classid", "categoryid"},
    ),
    "split": ({"set", "subset", "dataset", "partition", "phase", "usage"},),
}
_GROUP = re.compile(
    r"(video|clip|sequence|session|patient|subject|participant|person|user|case|study|series|scan"
    r"|lesion|slide|specimen|individual|animal|plant|product|scene|track|group)"
    r"(id|uid|name|no|number)?"
)
_MARKS = {"true": "1", "false": "0", "": "0"}


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())


def parse_headers(settings: Sequence[str]) -> dict[str, str]:
    headers = {}
    for setting in settings:
        ours, _, theirs = setting.partition("=")
        if ours not in OTHER_NAMES or not theirs:
            wanted = ", ".join(f"{name}=COLUMN" for name in OTHER_NAMES)
            raise InputError(f"--header takes {wanted}, not {setting!r}")
        headers[ours] = theirs
    return headers


def candidates(names: Sequence[str], ours: str, headers: Headers) -> list[str]:
    """The likeliest of `names` for our column; more than one leaves it open."""
    named = [{_plain(headers[ours])}] if ours in headers else []
    others = () if named else OTHER_NAMES.get(ours, ())
    for spellings in (*named, {_plain(ours)}, *others):
        if found := [name for name in names if _plain(name) in spellings]:
            return found
    return []


def with_our_columns(
    table: pd.DataFrame,
    wanted: Sequence[str],
    headers: Headers,
    where: str,
    say: Callable[[str], None],
) -> pd.DataFrame:
    """`table` with each `wanted` column that it has under another name. Every choice is said."""
    own, chosen = table, []
    for ours in wanted:
        names = list(own.columns)
        if ours == "split" and ours not in headers:  # a "set" may as well be a collection's name
            names = [name for name in names if name == ours or _holds_splits(own[name])]
        found = candidates(names, ours, headers)
        if len(found) > 1:
            raise InputError(
                f"in {where}, the {ours} could be the column {' or '.join(map(repr, found))}: "
                f'choose, as in --header {ours}="{found[0]}"'
            )
        if not found and ours in headers:
            raise InputError(
                f"{where} has no column named {headers[ours]!r}, only {', '.join(own.columns)}"
            )
        if found and found != [ours]:
            table = table.assign(**{ours: own[found[0]]})
            chosen.append(f"{ours} from the column {found[0]!r}")
        elif not found and ours == "label" and (marks := _one_hot(own)) is not None:
            table = table.assign(label=marks.idxmax(axis=1))
            chosen.append(f"label from the one-hot columns {', '.join(marks.columns)}")
    if chosen:
        say(f"{where}: {'; '.join(chosen)}")
    return table


def _holds_splits(column: pd.Series) -> bool:
    return any(map(split_name, column.unique()))


def _one_hot(table: pd.DataFrame) -> pd.DataFrame | None:
    """The columns of ones and zeros, if each row has a one in exactly one of them."""
    numbers = table.apply(
        lambda column: pd.to_numeric(column.str.casefold().replace(_MARKS), errors="coerce")
    )
    marks = numbers.loc[:, numbers.isin([0, 1]).all() & numbers.any()]
    return marks if marks.shape[1] > 1 and (marks.sum(axis=1) == 1).all() else None


def without_point_zero(label: str) -> str:
    return re.sub(r"^(-?\d+)\.0+$", r"\1", label)


def with_one_spelling(labels: pd.Series) -> pd.Series:
    """`1.0` as `1` where both occur: pandas writes the first once a column has an empty cell."""
    present = set(labels.unique())
    whole = {label: without_point_zero(label) for label in present}
    return labels.map({old: new if new in present else old for old, new in whole.items()})


def group_remarks(extra: pd.DataFrame) -> list[str]:
    """For each column that is named like a group and whose values repeat, how to use it."""
    return [
        f"the column {name!r} looks like a group. Photos of one group on both sides of a split "
        "would flatter the model. To keep them together, add to a STUDY.toml:\n"
        f'  [splits]\n  group = "{name}"'
        for name, values in extra.items()
        if "group" not in extra
        and _GROUP.fullmatch(_plain(str(name)))
        and 1 < values[values != ""].nunique() < (values != "").sum()
    ]
