"""Which columns of a user's table hold the paths, labels and splits, whatever it was read from."""

import contextlib
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import compress

import pandas as pd

from .errors import InputError
from .records import ROW_COLUMNS, split_name

Headers = Mapping[str, str]  # from a standard column's name to the user's name for it
Say = Callable[[str], None]  # receives each line for the user
BOX_COLUMNS = ("xmin", "ymin", "xmax", "ymax")
# Other names of the standard columns, the likelier ones first.
OTHER_NAMES = {
    "path": (
        {"filename", "file", "fname", "filepath", "image", "imagepath", "imagename", "imagefile"}
        | {"img", "imgpath", "imgname", "photo"},
        {"imageid", "imgid", "photoid", "fileid"},
        {"id"},
    ),
    "label": (
        {"labels", "labelname", "class", "classname", "category", "categoryname"},
        {"target", "labelid", "classid", "categoryid", "choice"},
    ),
    "split": ({"set", "subset", "dataset", "partition", "phase", "usage"},),
}
_GROUP = re.compile(
    r"(video|clip|sequence|session|patient|subject|participant|person|user|case|study|series|scan"
    r"|lesion|slide|specimen|individual|animal|plant|product|scene|track|group)"
    r"(id|uid|name|no|number)?"
)
_AROUND_A_SPLIT = re.compile("^(is|in|for)|(set|image|split)$")
_FLAG_WORDS = {"true": "1", "yes": "1", "false": "0", "no": "0", "": "0"}
_MIN_ONE_HOT_SHARE = 0.8  # of rows with exactly one 1


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())


_STANDARD_COLUMNS = (*ROW_COLUMNS, *BOX_COLUMNS, "group", "true_label", "suggested", "chosen")
_STANDARD = {_plain(name): name for name in _STANDARD_COLUMNS}


def column_name(cell: str) -> str:
    """`Box fraction` is the standard column `box_fraction`. Any other name stays as typed."""
    return _STANDARD.get(_plain(cell), cell.strip())


def parse_headers(settings: Sequence[str]) -> dict[str, str]:
    headers = {}
    for setting in settings:
        standard, _, own = setting.partition("=")
        if standard not in OTHER_NAMES or not own:
            wanted = ", ".join(f"{name}=COLUMN" for name in OTHER_NAMES)
            raise InputError(f"--header takes {wanted}, not {setting!r}")
        headers[standard] = own
    return headers


def candidates(names: Sequence[str], standard: str, headers: Headers) -> list[str]:
    """The likeliest of `names` for a standard column. Several are equally likely."""
    if standard in headers:
        by_likelihood = [{_plain(headers[standard])}, {_plain(standard)}]
    else:
        by_likelihood = [{_plain(standard)}, *OTHER_NAMES.get(standard, ())]
    for spellings in by_likelihood:
        if found := [name for name in names if _plain(name) in spellings]:
            return found
    return []


def find_column(names: Sequence[str], standard: str, headers: Headers, where: str) -> str | None:
    found = candidates(names, standard, headers)
    if len(found) > 1:
        raise InputError(
            f"in {where}, the {standard} could be the column {' or '.join(map(repr, found))}: "
            f'choose, as in --header {standard}="{found[0]}"'
        )
    if not found and standard in headers:
        raise InputError(
            f"{where} has no column named {headers[standard]!r}, only {', '.join(names)}"
        )
    return found[0] if found else None


def with_standard_columns(
    own: pd.DataFrame, wanted: Iterable[str], headers: Headers, where: str, say: Say
) -> pd.DataFrame:
    """A table of text, with each `wanted` column that it has in another form. Says which."""
    table, unused, chosen = own.copy(), list(own.columns), []
    for standard in wanted:
        names = list(own.columns)
        if standard == "split" and standard not in headers:  # a "set" may name a collection
            names = [name for name in names if name == standard or _holds_splits(own[name])]
        used = [name] if (name := find_column(names, standard, headers, where)) else []
        if name:
            table[standard] = own[name]
        if standard == "path" and name != "path" and "path" in own:  # it may hold the folders
            table["own_path"] = own["path"]
        if standard == "label" and not name and (used := _one_hot_columns(own)):
            table["label"] = [";".join(compress(used, row)) for row in _flags(own[used]).to_numpy()]
        if standard == "split" and (flagged := _split_flags(own[used or unused])):
            table["split"], used = _flagged_splits(own, flagged, bool(name), where), list(flagged)
        if used and used != [standard]:
            chosen.append(f"{standard} from {', '.join(map(repr, used))}")
        unused = [name for name in unused if name not in used]
    if chosen:
        say(f"{where}: {'; '.join(chosen)}")
    if "label" in table:
        table["label"] = with_one_spelling(table["label"].map(_joined_choices))
    if "split" in table:
        table["split"] = [split_name(word) or word for word in table["split"]]
    return table


def _joined_choices(label: str) -> str:
    """Label Studio's `{"choices": ["rust", "scab"]}` as `rust;scab`, which is several labels."""
    if label.startswith('{"choices"'):
        with contextlib.suppress(ValueError, TypeError):
            return ";".join(json.loads(label)["choices"])
    return label


def _holds_splits(column: pd.Series) -> bool:
    return any(map(split_name, column.unique()))


def _flags(table: pd.DataFrame) -> pd.DataFrame:
    """The columns that hold only yes and no, in any spelling, as booleans."""
    numbers = table.apply(
        lambda column: pd.to_numeric(column.str.casefold().replace(_FLAG_WORDS), errors="coerce")
    )
    flags: pd.DataFrame = numbers.loc[:, numbers.isin([0, 1]).all() & numbers.any()] == 1
    return flags


def _one_hot_columns(table: pd.DataFrame) -> list[str]:
    """A column such as `train` is among them if it completes the rows: then it is a class."""
    flags = _flags(table)
    without_splits = flags.drop(columns=list(_split_flags(table)))
    best = max(without_splits, flags, key=_one_hot_share)
    return list(best.columns) if _one_hot_share(best) >= _MIN_ONE_HOT_SHARE else []


def _one_hot_share(flags: pd.DataFrame) -> float:
    return float((flags.sum(axis=1) == 1).mean()) if flags.shape[1] > 1 else 0


def _split_flags(table: pd.DataFrame) -> dict[str, str]:
    """The yes-or-no columns that are named for a split, such as `is_valid`, and their splits."""
    words = {name: _AROUND_A_SPLIT.sub("", _plain(name)) for name in table.columns}
    named = {name: split for name, word in words.items() if (split := split_name(word))}
    return {name: named[name] for name in _flags(table[list(named)]).columns} if named else {}


def _flagged_splits(
    table: pd.DataFrame, flagged: Mapping[str, str], asked_for: bool, where: str
) -> pd.Series:
    splits = pd.Series("test" if "train" in flagged.values() else "train", table.index)
    for name, flag in _flags(table[list(flagged)]).items():
        if flagged[str(name)] == "val" and flag.mean() > 0.5 and not asked_for:
            raise InputError(
                f"in {where}, {name} is true in most rows, so it may not mark a validation split. "
                f'If it does, add --header split="{name}". If not, rename the column'
            )
        splits[flag] = flagged[str(name)]
    return splits


def without_point_zero(label: str) -> str:
    return re.sub(r"^(-?\d+)\.0+$", r"\1", label)


def with_one_spelling(labels: pd.Series) -> pd.Series:
    """`1.0` as `1` where both occur: pandas writes the first once a column has an empty cell."""
    present = set(labels.unique())
    whole = {label: without_point_zero(label) for label in present}
    return labels.map({old: new if new in present else old for old, new in whole.items()})


def group_remarks(extra: pd.DataFrame) -> list[str]:
    """For each column that is named like a group and is not kept together, how to use it."""
    groups = pd.Series(extra.index.astype(str), extra.index)  # without one, a row is its own group
    if "group" in extra:
        groups = extra["group"].where(extra["group"] != "", groups)
    remarks = []
    for name in filter(lambda name: _GROUP.fullmatch(_plain(name)), extra.columns):
        groups_a_value = groups.groupby(extra[name][extra[name] != ""]).nunique()
        if len(groups_a_value) > 1 and groups_a_value.max() > 1:
            remarks.append(
                f"the column {name!r} looks like a group. Photos of one group on both sides of a "
                "split would flatter the model. To keep them together, add to a STUDY.toml:\n"
                f'  [splits]\n  group = "{name}"'
            )
    return remarks
