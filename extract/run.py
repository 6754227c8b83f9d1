"""Fill a cache: list the photos, compute the features that are not yet known, write it whole."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from tqdm import tqdm

from lastlayer.cache import Cache, Provenance, Source, read_cache, write_cache
from lastlayer.cache.errors import InputError
from lastlayer.cache.matrices import Lazy, Matrix, take
from lastlayer.cache.records import ROW_COLUMNS, SKIPPED_COLUMNS, package_versions
from lastlayer.cache.sampling import random_keys, stratified_sample
from lastlayer.cache.tables import read_class_list
from lastlayer.serve_min.pixels import PhotoError, read_photo_bytes
from lastlayer.serve_min.threads import in_parallel, usable_cpus

from .backbones import Backbone, load_backbone
from .earlier import check_no_source_is_lost, resume_journal, reusable_cache
from .engines import Engine, choose_device, make_engine
from .journal import Journal, open_journal
from .options import Options
from .sources import list_photos
from .views import parse_view


@dataclass(frozen=True)
class Extraction:
    cache: Cache
    computed: int


def extract(
    paths: Sequence[Path],
    out: Path,
    options: Options | None = None,
    say: Callable[[str], None] = print,
) -> Extraction:
    """Do what `lastlayer extract` does. `say` receives remarks about the sources."""
    options = options or Options()
    view = parse_view(options.view)
    device = "cluster" if options.scheduler else choose_device(options.device, options.precision)
    sources, rows, extra = list_photos(paths, options.outside, options.columns, say)
    out.parent.mkdir(parents=True, exist_ok=True)
    with open_journal(out) as journal:
        classes = read_class_list(options.classes) if options.classes else None
        backbone = load_backbone(options.model, options.checkpoint, classes, view)
        if backbone.outputs is None:
            say(f"{options.model} has no linear head of its own, so the report will fit a probe")
        elif not any(backbone.outputs.names):
            say("the head's outputs have no names (see --classes), so the report will fit a probe")
        made = _provenance(backbone, options, device, pd.concat([rows, extra], axis=1))
        earlier = reusable_cache(out, made, options.compact, options.overwrite)
        resume_journal(journal, out, made.recipe, options.overwrite)
        rows = _with_digests(_chosen(rows, sources, options), sources)
        if earlier and not options.overwrite:
            check_no_source_is_lost(out, earlier, sources, rows[rows["reason"] == ""])
        sizes = _known_sizes(earlier) | journal.sizes()
        todo = rows[(rows["reason"] == "") & ~rows["digest"].isin(sizes)].drop_duplicates("digest")
        failures = _compute(_engine(backbone, made, options), todo, journal) if len(todo) else {}
        rows["reason"] = rows["digest"].map(failures).fillna(rows["reason"])
        kept = _with_sizes(rows[rows["reason"] == ""], sizes | journal.sizes())
        kept = kept.join(extra).reset_index(drop=True)
        skipped = rows.loc[rows["reason"] != "", list(SKIPPED_COLUMNS)]
        if kept.empty and not options.shard:
            _, path, reason = skipped.iloc[0]
            raise InputError(f"none of the {len(rows):,} photos could be read ({path}: {reason})")
        features = _features(kept["digest"], backbone.width, earlier, journal)
        cache = Cache(
            kept, features, sources, made, backbone.outputs, None, skipped, options.compact
        )
        try:
            write_cache(cache, out, overwrite=True)
        except OSError as error:
            raise OSError(f"{error}. Earlier work is kept; the same command resumes.") from error
    return Extraction(read_cache(out), len(todo) - len(failures))


def _provenance(
    backbone: Backbone, options: Options, device: str, rows: pd.DataFrame
) -> Provenance:
    made = Provenance(
        backbone.recipe(options.precision),
        package_versions("torch", "timm", "onnxruntime", "pillow"),
        device,
        options.checkpoint.resolve() if options.checkpoint else None,
        options.sample,
    )
    if not options.shard:
        return made
    number, count = options.shard
    listing = f"{options.sample}\n{rows.to_csv(lineterminator=chr(10))}".encode(errors="replace")
    return replace(
        made, shard=[number or count, count], listing_digest=hashlib.sha256(listing).hexdigest()
    )


def _files(rows: pd.DataFrame, sources: list[Source]) -> list[Path]:
    roots = {source.name: source.root or Path() for source in sources}
    return [roots[source] / path for source, path in zip(rows["source"], rows["path"], strict=True)]


def _chosen(rows: pd.DataFrame, sources: list[Source], options: Options) -> pd.DataFrame:
    if options.sample is not None:
        rows = rows[np.array([file.exists() for file in _files(rows, sources)])]
        if rows.empty:
            raise InputError("none of the listed photos exists")
        strata = rows["source"] + "/" + rows["split"] + "/" + rows["label"]
        drawn = random_keys(rows["source"] + "/" + rows["path"], seed=0)
        rows = rows.iloc[stratified_sample(strata, drawn, options.sample)]
    if options.shard:
        number, count = options.shard
        rows = rows.iloc[(number - 1) % count :: count]
    return rows


def _with_digests(rows: pd.DataFrame, sources: list[Source]) -> pd.DataFrame:
    def digest_or_reason(file: Path) -> tuple[str, str]:
        try:
            return hashlib.sha256(read_photo_bytes(file)).hexdigest(), ""
        except PhotoError as error:
            return "", str(error) if file.exists() else "absent"

    files = _files(rows, sources)
    read = in_parallel(digest_or_reason, files, usable_cpus(), ahead=256)
    found = list(tqdm(read, "reading", len(files), unit=" photos", delay=2, leave=False))
    digests, reasons = np.array(found, object).reshape(-1, 2).T
    return rows.assign(digest=digests, reason=reasons, file=np.array(files, object))


def _known_sizes(earlier: Cache | None) -> dict[str, tuple[int, int]]:
    rows = earlier.rows if earlier else pd.DataFrame(columns=ROW_COLUMNS)
    return dict(zip(rows["digest"], zip(rows["width"], rows["height"], strict=True), strict=True))


def _engine(backbone: Backbone, made: Provenance, options: Options) -> Engine:
    if options.scheduler:
        from .cluster import ClusterEngine

        job = json.dumps(asdict(made.recipe)), made.checkpoint, options.device, options.batch_size
        return ClusterEngine(options.scheduler, *job)
    return make_engine(backbone, made.device, options.precision, options.batch_size)


def _compute(engine: Engine, todo: pd.DataFrame, journal: Journal) -> dict[str, str]:
    """Put each photo's features in the journal. Returns why the others failed, by digest."""
    failures = {}
    outcomes = tqdm(engine.run(todo["file"]), "extracting", len(todo), unit=" photos")
    for outcome, digest in zip(outcomes, todo["digest"], strict=True):
        if isinstance(outcome, PhotoError):
            failures[digest] = str(outcome)
        elif outcome.digest != digest:
            failures[digest] = "the file changed during extraction; run the command again"
        else:
            journal.add(outcome)
    journal.commit()
    return failures


def _with_sizes(rows: pd.DataFrame, sizes: dict[str, tuple[int, int]]) -> pd.DataFrame:
    width, height = np.array([sizes[digest] for digest in rows["digest"]]).reshape(-1, 2).T
    from_area = (rows["box_area"] / (width * height)).clip(upper=1)
    boxes = rows["box_fraction"].fillna(from_area)
    return rows.assign(width=width, height=height, box_fraction=boxes)[list(ROW_COLUMNS)]


def _features(digests: pd.Series, width: int, earlier: Cache | None, journal: Journal) -> Matrix:
    """Each digest's features, from the earlier cache where it has them and else the journal."""
    place = {} if earlier is None else {key: n for n, key in enumerate(earlier.rows["digest"])}

    def read(rows: slice) -> NDArray[np.float32]:
        wanted = digests.iloc[rows].tolist()
        old = np.array([place.get(digest, -1) for digest in wanted])
        block = np.empty((len(wanted), width), np.float32)
        if earlier is not None:
            block[old >= 0] = take(earlier.features, old[old >= 0])
        for row in np.flatnonzero(old < 0):
            block[row] = journal.features(wanted[row])
        return block

    return Lazy((len(digests), width), read)
