"""The cache on disk. docs/cache.md gives the format."""

import contextlib
import io
import json
import os
import re
import uuid
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd

from .errors import InputError
from .matrices import Rows, check_finite, slices
from .paths import located, stored_path, without_home
from .records import (
    LOCAL_MODEL,
    ROW_COLUMNS,
    SKIPPED_COLUMNS,
    Cache,
    Outputs,
    Provenance,
    Recipe,
    Source,
)

FORMAT = "lastlayer-cache"
FORMAT_VERSION = 4
_NUMBERS = {"box_fraction": "<f8", "width": "<i4", "height": "<i4"}
# Text of one length compresses and reads fast, but pads every cell to the longest.
_LONGEST_PADDED_TEXT = 256
_TEXT_BLOCK_BYTES = 2**22


def read_cache(path: str | Path) -> Cache:
    """Open a cache. Its features and logits stay on disk until they are sliced."""
    path = Path(path)
    if not path.exists():
        if path.with_name(path.name + ".partial").exists():
            raise InputError(
                f"{path} is not finished: its extractor is still running, or was stopped and "
                "resumes with the same command"
            )
        raise InputError(f"{path} does not exist")
    path.open("rb").close()  # a folder or a forbidden file gets the system's own message
    if not h5py.is_hdf5(path):
        raise InputError(f"{path} is not a lastlayer cache: it is not an HDF5 file")
    try:
        with contextlib.ExitStack() as on_failure:
            file = on_failure.enter_context(_open(path))
            _check_format(file, path)
            cache = _read(file, path.resolve().parent)
            on_failure.pop_all()
    except InputError:
        raise
    except (OSError, KeyError, TypeError, ValueError) as error:
        if isinstance(error, OSError) and error.errno:  # the system's refusal, not the file's fault
            raise OSError(error.errno, os.strerror(error.errno), str(path)) from error
        raise InputError(f"{path} is a damaged cache: {error}") from error
    return cache


def is_cache(path: Path) -> bool:
    with contextlib.suppress(OSError), _open(path) as file:
        return str(file.attrs.get("format")) == FORMAT
    return False


def close_cache(cache: Cache) -> None:
    """Let go of the file that `read_cache` opened; Windows cannot replace it until then."""
    if isinstance(cache.features, h5py.Dataset) and cache.features.id.valid:
        cache.features.file.close()


def _open(path: Path) -> h5py.File:
    """A cache is never written in place, so it can be read without a lock.

    Locking is tried first, because HDF5 will not open a file both with and without in one process.
    """
    try:
        return h5py.File(path, "r")
    except OSError:
        return h5py.File(path, "r", locking=False)


def _check_format(file: h5py.File, path: Path) -> None:
    if file.attrs.get("format") != FORMAT:
        raise InputError(f"{path} is an HDF5 file but not a lastlayer cache")
    if (version := file.attrs["format_version"]) > FORMAT_VERSION:
        raise InputError(
            f"{path} has the newer cache format {version}, and this lastlayer reads up to "
            f"{FORMAT_VERSION}: upgrade lastlayer"
        )


def _read(file: h5py.File, folder: Path) -> Cache:
    def found(stored: str | None) -> Path | None:
        return None if stored is None else located(stored, folder).resolve()

    columns = {name: _read_column(file["rows"][name]) for name in ROW_COLUMNS}
    for number, name in enumerate(json.loads(file["extra"].attrs["names"])):
        columns[name] = _read_column(file["extra"][str(number)])
    made = json.loads(file.attrs["provenance"])
    made |= {"recipe": Recipe(**made["recipe"]), "checkpoint": found(made["checkpoint"])}
    outputs = None
    if (group := file.get("outputs")) is not None:
        layer = [group[name][:] for name in ("weight", "bias") if name in group]
        names, ids = (_read_column(group[name]).tolist() for name in ("name", "wordnet_id"))
        outputs = Outputs(names, ids, *layer, zero_shot=bool(group.attrs.get("zero_shot")))
    return Cache(
        rows=pd.DataFrame(columns),
        features=file["features"],
        sources=[
            Source(**source | {"root": found(source["root"])})
            for source in json.loads(file.attrs["sources"])
        ],
        provenance=_with_bare_model_name(Provenance(**made)),
        outputs=outputs,
        stored_logits=file.get("logits"),
        skipped=pd.DataFrame({key: _read_column(file["skipped"][key]) for key in SKIPPED_COLUMNS}),
        compact=file["features"].dtype == np.float16,
        blank_digests=_read_column(file["blank"]).tolist() if "blank" in file else [],
        middle=file.get("middle"),
    )


def _with_bare_model_name(made: Provenance) -> Provenance:
    """Earlier formats kept a hub revision in the model's name, and format 1 a folder's path."""
    name = made.recipe.model
    if found := re.fullmatch(r"(hf[-_]hub:.+)@(.+)", name):
        return replace(made, recipe=replace(made.recipe, model=found[1], revision=found[2]))
    if made.checkpoint or not (made.recipe.from_photos and name.startswith(LOCAL_MODEL)):
        return made
    folder = Path(name.removeprefix(LOCAL_MODEL)).resolve()
    recipe = replace(made.recipe, model=LOCAL_MODEL + folder.name)
    return replace(made, recipe=recipe, checkpoint=folder)


def _read_column(column: h5py.Dataset) -> pd.Series:
    if not h5py.check_string_dtype(column.dtype):
        return pd.Series(column[:])
    step = max(_TEXT_BLOCK_BYTES // column.dtype.itemsize, 1)  # format 1 padded text of any length
    blocks = (column[start : start + step].tolist() for start in range(0, len(column), step))
    return pd.Series([text.decode() for block in blocks for text in block], dtype=str)


def write_cache(cache: Cache, path: str | Path, *, overwrite: bool = False) -> None:
    """Write `cache` whole or not at all. `overwrite` replaces another cache, and no other file."""
    path = Path(path).resolve()
    if path.exists() and not (overwrite and is_cache(path)):
        raise InputError(f"{path} exists; choose another name, or overwrite it if it is a cache")
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        write_draft(cache, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_draft(cache: Cache, draft: Path) -> None:
    """Write to a file that the caller will rename within its folder."""
    with _DeferringFile(draft, "w+") as stream:
        with h5py.File(stream, "w") as file:
            _write(cache, file, draft.parent)
        if error := stream.failure:
            raise OSError(f"cannot write a cache in {draft.parent}: {error.strerror}") from error
        os.fsync(stream.fileno())


class _DeferringFile(io.FileIO):
    """Keeps a write error until HDF5 has closed the file; told of a full disk, HDF5 can crash."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        rest = whole = memoryview(data).cast("B")
        try:
            while rest and not self.failure:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failure = error
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        return 0 if self.failure else super().truncate(size)


def _write(cache: Cache, file: h5py.File, folder: Path) -> None:
    def as_json(value: object) -> str:
        return json.dumps(value, default=lambda path: stored_path(path.resolve(), folder))

    file.attrs["format"] = FORMAT
    file.attrs["format_version"] = FORMAT_VERSION
    file.attrs["provenance"] = as_json(asdict(cache.provenance))
    file.attrs["sources"] = as_json([asdict(source) for source in cache.sources])
    dtype = "<f2" if cache.compact else "<f4"
    _write_matrix(file, "features", cache.features, dtype)
    if cache.middle is not None:
        _write_matrix(file, "middle", cache.middle, dtype)
    has_layer = cache.outputs is not None and cache.outputs.weight is not None
    if not (cache.compact and has_layer) and (logits := cache.logits) is not None:
        _write_matrix(file, "logits", logits, "<f4")
    if cache.outputs is not None:
        _write_column(file, "outputs/name", cache.outputs.names)
        _write_column(file, "outputs/wordnet_id", cache.outputs.wordnet_ids)
        file["outputs"].attrs["zero_shot"] = cache.outputs.zero_shot
        if has_layer:
            file["outputs/weight"], file["outputs/bias"] = cache.outputs.weight, cache.outputs.bias
    for name in ROW_COLUMNS:
        _write_column(file, f"rows/{name}", cache.rows[name].tolist(), _NUMBERS.get(name))
    file.create_group("extra").attrs["names"] = json.dumps(cache.extra_columns)
    for number, name in enumerate(cache.extra_columns):
        _write_column(file, f"extra/{number}", cache.rows[name].tolist())
    _write_column(file, "blank", cache.blank_digests)
    skipped = cache.skipped.assign(reason=cache.skipped["reason"].map(without_home))
    for name in SKIPPED_COLUMNS:
        _write_column(file, f"skipped/{name}", skipped[name].tolist())


def _write_matrix(file: h5py.File, name: str, matrix: Rows, dtype: str) -> None:
    stored = file.create_dataset(name, matrix.shape, dtype)
    what = "the middle layers" if name == "middle" else f"the {name}"
    for rows in slices(matrix.shape[0]):
        block = matrix[rows]
        check_finite(block, rows.start, what)
        if (largest := float(np.abs(block).max(initial=0))) > float(np.finfo(dtype).max):
            raise InputError(
                f"{what} reach {largest:.3g}, which overflows {np.dtype(dtype).name}"
                + ("; leave out --compact" if dtype == "<f2" else "")
            )
        stored[rows] = block.astype(dtype, copy=False)


def _write_column(file: h5py.File, name: str, values: list[Any], dtype: str | None = None) -> None:
    if dtype is None:
        values = [text.replace("\0", "\\x00").encode(errors="backslashreplace") for text in values]
        longest = max([1, *map(len, values)])
        dtype = h5py.string_dtype("utf-8", longest if longest <= _LONGEST_PADDED_TEXT else None)
    file.create_dataset(name, data=np.array(values, dtype), compression="gzip" if values else None)
