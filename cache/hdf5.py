"""The cache on disk. A file is written once, beside its final name, and then renamed into place."""

import contextlib
import io
import json
import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd

from .errors import InputError
from .matrices import Matrix, check_finite, slices
from .records import ROW_COLUMNS, SKIPPED_COLUMNS, Cache, Outputs, Provenance, Recipe, Source

FORMAT = "lastlayer-cache"
FORMAT_VERSION = 1
_NUMBERS = {"box_fraction": "<f8", "width": "<i4", "height": "<i4"}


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
    if not h5py.is_hdf5(path):
        raise InputError(f"{path} is not a lastlayer cache: it is not an HDF5 file")
    try:
        file = h5py.File(path, "r")
        if file.attrs.get("format") != FORMAT:
            raise InputError(f"{path} is an HDF5 file but not a lastlayer cache")
        if (version := file.attrs["format_version"]) > FORMAT_VERSION:
            raise InputError(
                f"{path} has the newer cache format {version}, and this lastlayer reads up to "
                f"{FORMAT_VERSION}: upgrade lastlayer"
            )
        return _read(file, path.resolve().parent)
    except (OSError, KeyError) as error:
        raise InputError(f"{path} is a damaged cache: {error}") from error


def _read(file: h5py.File, folder: Path) -> Cache:
    def located(relative: str | None) -> Path | None:
        return None if relative is None else (folder / relative).resolve()

    columns = {name: _read_column(file["rows"][name]) for name in ROW_COLUMNS}
    for number, name in enumerate(json.loads(file["extra"].attrs["names"])):
        columns[name] = _read_column(file["extra"][str(number)])
    made = json.loads(file.attrs["provenance"])
    made |= {"recipe": Recipe(**made["recipe"]), "checkpoint": located(made["checkpoint"])}
    outputs = None
    if (group := file.get("outputs")) is not None:
        layer = [group[name][:] for name in ("weight", "bias") if name in group]
        outputs = Outputs(_read_column(group["name"]), _read_column(group["wordnet_id"]), *layer)
    return Cache(
        rows=pd.DataFrame(columns),
        features=file["features"],
        sources=[
            Source(**source | {"root": located(source["root"])})
            for source in json.loads(file.attrs["sources"])
        ],
        provenance=Provenance(**made),
        outputs=outputs,
        stored_logits=file.get("logits"),
        skipped=pd.DataFrame({key: _read_column(file["skipped"][key]) for key in SKIPPED_COLUMNS}),
        compact=file["features"].dtype == np.float16,
    )


def _read_column(column: h5py.Dataset) -> Any:
    values = column[:]
    return [text.decode() for text in values.tolist()] if values.dtype.kind == "S" else values


class _Draft(io.FileIO):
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


def write_cache(cache: Cache, path: str | Path, *, overwrite: bool = False) -> None:
    """Write `cache` whole or not at all; a file already at `path` survives any failure."""
    path = Path(path)
    if not overwrite:
        refuse_existing(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.writing")
    try:
        with _Draft(draft, "w+") as stream:
            with h5py.File(stream, "w") as file:
                _write(cache, file, path.resolve().parent)
            if stream.failure:
                raise stream.failure
            os.fsync(stream.fileno())
        draft.replace(path)
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def refuse_existing(path: Path) -> None:
    if path.exists():
        raise InputError(f"{path} exists; choose another name, or replace it with --overwrite")


def _write(cache: Cache, file: h5py.File, folder: Path) -> None:
    def as_json(value: object) -> str:
        # Paths are stored relative to the cache, so that it can move together with its photos.
        return json.dumps(value, default=lambda to: Path(os.path.relpath(to, folder)).as_posix())

    file.attrs["format"] = FORMAT
    file.attrs["format_version"] = FORMAT_VERSION
    file.attrs["provenance"] = as_json(asdict(cache.provenance))
    file.attrs["sources"] = as_json([asdict(source) for source in cache.sources])
    _write_matrix(file, "features", cache.features, "<f2" if cache.compact else "<f4")
    has_layer = cache.outputs is not None and cache.outputs.weight is not None
    if not (cache.compact and has_layer) and (logits := cache.logits) is not None:
        _write_matrix(file, "logits", logits, "<f4")
    if cache.outputs is not None:
        _write_column(file, "outputs/name", cache.outputs.names)
        _write_column(file, "outputs/wordnet_id", cache.outputs.wordnet_ids)
        if has_layer:
            file["outputs/weight"], file["outputs/bias"] = cache.outputs.weight, cache.outputs.bias
    for name in ROW_COLUMNS:
        _write_column(file, f"rows/{name}", cache.rows[name].tolist(), _NUMBERS.get(name))
    file.create_group("extra").attrs["names"] = json.dumps(cache.extra_columns)
    for number, name in enumerate(cache.extra_columns):
        _write_column(file, f"extra/{number}", cache.rows[name].tolist())
    for name in SKIPPED_COLUMNS:
        _write_column(file, f"skipped/{name}", cache.skipped[name].tolist())


def _write_matrix(file: h5py.File, name: str, matrix: Matrix, dtype: str) -> None:
    stored = file.create_dataset(name, matrix.shape, dtype)
    for rows in slices(matrix.shape[0]):
        with np.errstate(over="ignore"):
            block = matrix[rows].astype(dtype, copy=False)
        check_finite(block, rows.start, f"the {name}, as {np.dtype(dtype).name},")
        stored[rows] = block


def _write_column(file: h5py.File, name: str, values: list[Any], dtype: str | None = None) -> None:
    if dtype is None:
        values = [text.encode(errors="backslashreplace") for text in values]
        dtype = h5py.string_dtype("utf-8", max([1, *map(len, values)]))
    file.create_dataset(name, data=np.array(values, dtype), compression="gzip" if values else None)
