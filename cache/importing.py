"""A cache from features that another tool computed."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from .array_files import read_array
from .errors import InputError
from .file_names import are_masks, copy_groups
from .headers import Headers, Say, with_standard_columns
from .matrices import check_finite, slices
from .paths import listed_path, without_home
from .records import ROW_COLUMNS, Cache, Outputs, Provenance, Recipe, Source, package_versions
from .tables import check_filled, check_paths_differ, number_column, read_class_list, read_table

# Float16 features reproduce their logits to about a thousandth of the logits' spread.
_LINEAR_TOLERANCE = 5e-3
_MAX_FITTING_ROWS = 20_000


def from_arrays(
    features: ArrayLike,
    labels: ArrayLike,
    *,
    logits: ArrayLike | None = None,
    classes: Sequence[str] | None = None,
    columns: Mapping[str, ArrayLike] | None = None,
    model: str = "imported",
    middle: ArrayLike | None = None,
) -> Cache:
    """Build a cache in memory.

    features: (rows, width). labels: (rows,), where None or "" means unlabelled.
    logits: (rows, outputs), whose columns `classes` names; by default "0", "1" and so on.
    columns: per-row values such as split, source, group, path and box_fraction.
    middle: (rows, any width), pooled from the backbone's earlier layers.
    """
    cells = {"label": labels, **(columns or {})}
    texts = {name: _as_text(values) for name, values in cells.items()}
    for name, values in texts.items():
        if len(values) != len(texts["label"]):
            raise InputError(f"{len(values)} values of {name} for {len(texts['label'])} labels")
    table = with_standard_columns(pd.DataFrame(texts), ["split"], {}, "the columns", print)
    if "path" in table:
        table["path"] = [listed_path(path, None) for path in table["path"]]
    as_array = None if logits is None else np.asarray(logits)
    return _build(np.asarray(features), table, as_array, classes, model, None, middle)


def _as_text(values: ArrayLike) -> list[str]:
    array = np.asarray(values, dtype=object)
    if array.ndim != 1:
        raise InputError(f"labels and columns need one value a row, not the shape {array.shape}")
    return ["" if pd.isna(value) else str(value) for value in array]


def import_files(
    features: Path,
    labels: Path,
    logits: Path | None = None,
    classes: Path | None = None,
    model: str = "imported",
    headers: Headers | None = None,
    say: Say = print,
) -> Cache:
    return _build(
        read_array(features, "features"),
        read_table(labels, "label", headers, say),
        read_array(logits, "logits") if logits else None,
        read_class_list(classes) if classes else None,
        model,
        labels,
    )


def _as_matrix(array: NDArray[Any], what: str, rows: int) -> NDArray[Any]:
    """Checked, and without the axes of length one that pooling leaves, as in (N, D, 1, 1)."""
    if array.ndim > 2 and array.size and sum(side > 1 for side in array.shape[1:]) <= 1:
        array = array.reshape(len(array), -1)
    if array.ndim != 2 or array.dtype.kind not in "fiu" or not array.size:
        raise InputError(
            f"{what} must be numbers of shape (rows, columns), not {array.dtype} {array.shape}"
            + ("; average over the tokens or places first" if array.ndim > 2 else "")
        )
    if len(array) != rows:
        raise InputError(f"there are {len(array):,} rows of {what} but {rows:,} labels")
    for block in slices(rows):
        with np.errstate(over="ignore"):
            check_finite(array[block].astype(np.float32), block.start, f"the {what}, as float32,")
    return array


def _as_logits(given: NDArray[Any], rows: int) -> NDArray[Any]:
    logits = _as_matrix(given[:, None] if given.ndim == 1 else given, "logits", rows)
    single, sample = logits.shape[1] == 1, logits[:_MAX_FITTING_ROWS].astype(np.float32)
    sums_to_one = np.allclose(sample.sum(axis=1), 1, atol=0.02)
    if sample.min() >= 0 and sample.max() <= 1 and (single or sums_to_one):
        way = "np.log(p / (1 - p))" if single else "np.log(p)"
        raise InputError(
            "these are probabilities, not logits. Save the model's outputs from before its "
            f"{'sigmoid' if single else 'softmax'}, or else {way} with p kept off 0 and 1"
        )
    # sigmoid(z) is the second share of softmax([0, z])
    return np.pad(logits, [(0, 0), (1, 0)]) if single else logits


def _build(
    features: NDArray[Any],
    table: pd.DataFrame,
    logits: NDArray[Any] | None,
    classes: Sequence[str] | None,
    model: str,
    table_path: Path | None,
    middle: ArrayLike | None = None,
) -> Cache:
    where = table_path or "the columns"
    features = _as_matrix(features, "features", len(table))
    pooled = None if middle is None else _as_matrix(np.asarray(middle), "middle layers", len(table))
    logits = None if logits is None else _as_logits(logits, len(table))
    if classes is not None and logits is None:
        raise InputError("a class list names the columns of logits, but no logits were given")
    check_filled(table, "source", where)
    check_filled(table, "path", where)
    root = table_path.resolve().parent if table_path and "path" in table else None
    paths = [f"row {number}" for number in range(len(table))]
    defaults = {"path": paths, "source": "home", "split": "", "box_fraction": ""}
    rows = table.assign(**{name: value for name, value in defaults.items() if name not in table})
    check_paths_differ(rows, where)
    rows["box_fraction"] = number_column(rows, "box_fraction", where, most=1)
    rows["width"] = rows["height"] = 0
    rows["digest"] = [
        hashlib.sha256(row).hexdigest()
        for block in slices(len(features))
        for row in np.ascontiguousarray(features[block], "<f4")
    ]
    masks = np.zeros(len(rows), bool)
    if "path" in table:
        masks = are_masks(rows["path"], rows["source"] + "/" + rows["label"]).to_numpy()
        if "group" not in rows and (groups := copy_groups(rows)).any():
            rows["group"] = groups
    extra = [name for name in rows.columns if name not in ROW_COLUMNS]
    widths = [] if pooled is None else [pooled.shape[1]]
    recipe = Recipe(without_home(model), precision=features.dtype.name, middle=widths)
    cache = Cache(
        rows=rows[[*ROW_COLUMNS, *extra]].reset_index(drop=True),
        features=features,
        sources=[Source(name, "imported", root) for name in _home_first(rows)],
        provenance=Provenance(recipe, package_versions()),
        outputs=None if logits is None else _outputs(features, logits, classes),
        stored_logits=logits,
        skipped=rows.loc[masks, ["source", "path"]].assign(reason="a mask, not a photo"),
        middle=pooled,
    )
    return cache.select(np.flatnonzero(~masks)) if masks.any() else cache


def _home_first(rows: pd.DataFrame) -> list[str]:
    """The sources with training rows, then the others, each in order of appearance."""
    trained = set(rows["source"][rows["split"] == "train"])
    return sorted(rows["source"].unique(), key=lambda name: name not in trained)


def _outputs(
    features: NDArray[Any], logits: NDArray[Any], classes: Sequence[str] | None
) -> Outputs:
    names = [str(name) for name in (range(logits.shape[1]) if classes is None else classes)]
    if len(names) != logits.shape[1]:
        raise InputError(f"{len(names)} class names for {logits.shape[1]} columns of logits")
    chosen = np.random.default_rng(0).permutation(len(features))[:_MAX_FITTING_ROWS]
    x, z = features[chosen].astype(np.float64), logits[chosen].astype(np.float64)
    # Log-probabilities are logits less a constant for each row, which softmax ignores.
    layer = _recover_layer(x, z) or _recover_layer(x, z - z.mean(axis=1, keepdims=True))
    return Outputs(names, [""] * len(names), *layer)


def _recover_layer(x: NDArray[Any], z: NDArray[Any]) -> tuple[NDArray[np.float32], ...]:
    """The linear layer behind the logits, if one reproduces them on rows that did not fit it."""
    held = max(len(x) // 10, 1)
    if len(x) - held <= x.shape[1]:
        return ()
    x_mean, z_mean = x[held:].mean(axis=0), z[held:].mean(axis=0)
    weight = np.linalg.lstsq(x[held:] - x_mean, z[held:] - z_mean, rcond=1e-6)[0]
    bias = z_mean - x_mean @ weight
    if np.abs(x[:held] @ weight + bias - z[:held]).max() > _LINEAR_TOLERANCE * z.std():
        return ()
    return np.ascontiguousarray(weight.T, np.float32), bias.astype(np.float32)
