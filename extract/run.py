"""Fill a cache: compute the features that are not yet known, write it whole."""

import hashlib
import json
import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from tqdm import tqdm

from lastlayer.cache import Cache, Outputs, Provenance, read_cache
from lastlayer.cache.errors import InputError
from lastlayer.cache.hdf5 import close_cache, is_cache, write_draft
from lastlayer.cache.matrices import Lazy, Rows, take
from lastlayer.cache.records import ROW_COLUMNS, SKIPPED_COLUMNS, package_versions
from lastlayer.cache.tables import read_class_list
from lastlayer.serve_min.outputs import writing_file
from lastlayer.serve_min.pixels import PhotoError, read_photo_bytes
from lastlayer.serve_min.threads import in_parallel, usable_cpus

from . import earlier as guard
from .backbones import Backbone, load_backbone
from .engines import Engine, choose_device, make_engine, repays_conversion
from .journal import Journal, open_journal
from .options import Options
from .pixel_rules import choose_pixel_rules
from .sources import Photos, sample_of
from .trained_with import parse_trained_with
from .views import parse_view

Say = Callable[[str], None]


@dataclass(frozen=True)
class Extraction:
    cache: Cache
    computed: int


def extract_photos(
    photos: Photos,
    out: Path,
    options: Options,
    say: Say = print,
    check_head: Callable[[Outputs | None], None] = lambda _: None,
) -> Extraction:
    """`check_head` sees the backbone's outputs before any photo is computed, and may raise."""
    device = "cluster"
    if not options.scheduler:
        device = choose_device(options.device, options.precision, options.model)
    with ExitStack() as until_renamed, writing_file(out, "extract", recognise=is_cache) as draft:
        journal = until_renamed.enter_context(open_journal(out.resolve()))
        with ExitStack() as reading:
            if earlier := guard.earlier_cache(out, options.overwrite):
                reading.callback(close_cache, earlier)
            run = _Run(photos, out, options, say, journal, None if options.overwrite else earlier)
            done = run.fill(device, earlier, check_head)
            try:
                write_draft(done.cache, draft)
            except OSError as error:
                raise OSError(
                    f"{error}. Earlier work is kept; the same command resumes."
                ) from error
    return replace(done, cache=read_cache(out))


@dataclass(frozen=True)
class _Run:
    """`protected` is the cache at `out`, unless the user has asked to overwrite it."""

    photos: Photos
    out: Path
    options: Options
    say: Say
    journal: Journal
    protected: Cache | None

    def fill(
        self, device: str, earlier: Cache | None, check_head: Callable[[Outputs | None], None]
    ) -> Extraction:
        options, journal = self.options, self.journal
        backbone = self._backbone()
        made = _provenance(backbone, options, device, self.photos)
        self._check_alike(made, backbone)
        check_head(backbone.outputs)
        guard.resume_journal(journal, self.out, made.recipe, options.overwrite)
        reusable = earlier and guard.is_reusable(earlier, made.recipe, options.compact)
        known = earlier if reusable else None
        sampled = self._sampled(known)
        rows = self._with_digests(_shard(sampled, options), known)
        self._check_rows_stay(rows)
        if not options.overwrite:
            guard.check_unfinished_work_stays(self.out, journal, rows)
        new = rows[(rows["reason"] == "") & ~rows["digest"].isin(_sizes(known))]
        todo = new[~new["digest"].isin(journal.sizes())].drop_duplicates("digest")
        failures = {}
        if len(todo):
            # The size of the whole job, so that its shards and resumptions take the same engine.
            unlisted = len(sampled) - (len(known.rows) + len(known.skipped) if known else 0)
            engine = self._engine(backbone, made, repays_conversion(max(unlisted, len(new))))
            failures = _compute(engine, todo, journal, options.precision)
        rows["reason"] = rows["digest"].map(failures).astype(object).fillna(rows["reason"])
        self._check_rows_stay(rows)
        return Extraction(self._cache(rows, backbone, made, known), len(todo) - len(failures))

    def _backbone(self) -> Backbone:
        options = self.options
        classes = read_class_list(options.classes) if options.classes else None
        before = self.protected.provenance.recipe if self.protected else self.journal.recipe()
        before = None if options.overwrite else before
        asked = parse_view(options.view), parse_trained_with(options.trained_with)
        backbone = load_backbone(options.model, options.checkpoint, classes, *asked, before)
        for remark in backbone.remarks:
            self.say(remark)
        if backbone.outputs is None:
            self.say(
                f"{backbone.name} has no linear head of its own, so the report will fit a probe"
            )
        elif not any(backbone.outputs.names):
            self.say(
                "the head's outputs have no names (see --classes), so the report will fit a probe"
            )
        recorded = before.preprocessing if before else None
        rules = choose_pixel_rules(backbone.spec, self.photos.inside_files(), options.fit, recorded)
        backbone.spec = rules.spec
        for remark in rules.remarks:
            self.say(remark)
        return backbone

    def _check_alike(self, made: Provenance, backbone: Backbone) -> None:
        if self.protected:
            guard.check_made_alike(self.out, self.protected, made, self.options.compact)
            if not self.options.classes:
                guard.check_output_names_stay(self.out, self.protected, backbone.outputs)

    def _check_rows_stay(self, rows: pd.DataFrame) -> None:
        if self.protected:
            others = self.photos.rows["file"].drop(rows.index)
            unchosen = set(filter(os.path.exists, others))
            guard.check_rows_stay(self.out, self.protected, rows[rows["reason"] == ""], unchosen)
            guard.check_columns_stay(self.out, self.protected, self.photos.rows, self.photos.extra)
            guard.check_classes_stay(self.out, self.protected, self.photos.rows)

    def _out_of_reach(self, unread: pd.Series, known: Cache | None) -> pd.Series:
        return guard.digests_out_of_reach(known, unread) if known and self.protected else unread[:0]

    def _sampled(self, known: Cache | None) -> pd.DataFrame:
        rows = self.photos.rows
        if self.options.sample is None:
            return rows
        present = rows["file"].map(os.path.exists)
        rows = rows[
            present | rows.index.isin(self._out_of_reach(rows["file"][~present], known).index)
        ]
        if rows.empty:
            raise InputError("none of the listed photos exists")
        return sample_of(rows, self.options.sample)

    def _with_digests(self, rows: pd.DataFrame, known: Cache | None) -> pd.DataFrame:
        """With each photo's `digest`, or else the `reason` that it has none."""
        read = in_parallel(_digest_or_reason, rows["file"], usable_cpus(), ahead=256)
        found = list(tqdm(read, "reading", len(rows), unit=" photos", delay=2, leave=False))
        digests, reasons = np.array(found, object).reshape(-1, 2).T
        rows = rows.assign(digest=digests, reason=reasons)
        if len(away := self._out_of_reach(rows["file"][rows["reason"] != ""], known)):
            rows.loc[away.index, "digest"], rows.loc[away.index, "reason"] = away, ""
            self.say(
                f"kept the rows of {len(away):,} listed photos that are out of reach, such as "
                f"{rows['file'][away.index[0]]}; --overwrite would drop them"
            )
        return rows

    def _engine(self, backbone: Backbone, made: Provenance, convert: bool) -> Engine:
        options = self.options
        if not options.scheduler:
            return make_engine(
                backbone, made.device, options.precision, options.batch_size, convert
            )
        from .cluster import ClusterEngine, Job

        recipe = json.dumps(asdict(made.recipe))
        job = Job(recipe, made.checkpoint, options.device, options.batch_size, convert)
        return ClusterEngine(options.scheduler, job, self.say)

    def _cache(
        self, rows: pd.DataFrame, backbone: Backbone, made: Provenance, known: Cache | None
    ) -> Cache:
        journal = self.journal
        kept = _with_sizes(rows[rows["reason"] == ""], _sizes(known) | journal.sizes())
        skipped = rows.loc[rows["reason"] != "", list(SKIPPED_COLUMNS)]
        if kept.empty and not self.options.shard:
            _, path, reason = skipped.iloc[0]
            raise InputError(f"none of the {len(rows):,} photos could be read ({path}: {reason})")
        engines = set(journal.engines())
        if known and kept["digest"].isin(known.rows["digest"]).any():
            engines.update(known.provenance.engines or ["unrecorded"])
        blank = {*journal.blank_digests(), *(known.blank_digests if known else ())}
        return Cache(
            rows=kept.join(self.photos.extra).reset_index(drop=True),
            features=_features(kept["digest"], backbone.width, known, journal),
            sources=self.photos.sources,
            provenance=replace(made, engines=sorted(engines)),
            outputs=backbone.outputs,
            skipped=skipped,
            compact=self.options.compact,
            blank_digests=sorted(blank.intersection(kept["digest"])),
        )


def _provenance(backbone: Backbone, options: Options, device: str, photos: Photos) -> Provenance:
    versions = package_versions(*backbone.libraries, "onnxruntime", "pillow")
    recipe = backbone.recipe(options.precision)
    made = Provenance(
        recipe, versions, device, backbone.checkpoint, options.sample, read_with=options.read_with()
    )
    if not options.shard:
        return made
    number, count = options.shard
    table = pd.concat([photos.rows.drop(columns="file"), photos.extra], axis=1)
    listing = f"{options.sample}\n{table.to_csv(index=False, lineterminator=chr(10))}"
    digest = hashlib.sha256(listing.encode(errors="replace")).hexdigest()
    return replace(made, shard=[number or count, count], listing_digest=digest)


def _shard(rows: pd.DataFrame, options: Options) -> pd.DataFrame:
    number, count = options.shard or (1, 1)
    return rows.iloc[(number - 1) % count :: count]


def _digest_or_reason(file: Path) -> tuple[str, str]:
    try:
        return hashlib.sha256(read_photo_bytes(file)).hexdigest(), ""
    except PhotoError as error:
        absent = isinstance(error.__cause__, FileNotFoundError | NotADirectoryError)
        return "", "absent" if absent else str(error)


def _sizes(cache: Cache | None) -> dict[str, tuple[int, int]]:
    rows = cache.rows if cache else pd.DataFrame(columns=ROW_COLUMNS)
    return dict(zip(rows["digest"], zip(rows["width"], rows["height"], strict=True), strict=True))


def _compute(
    engine: Engine, todo: pd.DataFrame, journal: Journal, precision: str
) -> dict[str, str]:
    """Put each photo's features in the journal. Returns why the others failed, by digest."""
    failures = {}
    outcomes = engine.run(todo["file"])
    with tqdm(
        outcomes, "extracting", len(todo), unit=" photos", smoothing=0.02, mininterval=1
    ) as bar:
        for outcome, digest, file in zip(bar, todo["digest"], todo["file"], strict=True):
            if isinstance(outcome, PhotoError):
                failures[digest] = str(outcome)
            elif outcome.digest != digest:
                failures[digest] = "the file changed during extraction; run the command again"
            elif np.isfinite(outcome.features).all():
                journal.add(outcome)
            elif precision == "float16":
                raise InputError(
                    f"the backbone overflows float16 on {file}; use --precision bfloat16 or "
                    "float32, with --overwrite or another --out"
                )
            else:
                raise InputError(
                    f"the backbone gives NaN or infinity for {file}; check its weights"
                )
    journal.commit()
    return failures


def _with_sizes(rows: pd.DataFrame, sizes: dict[str, tuple[int, int]]) -> pd.DataFrame:
    width, height = np.array([sizes[digest] for digest in rows["digest"]]).reshape(-1, 2).T
    from_area = (rows["box_area"] / (width * height)).clip(upper=1)
    boxes = rows["box_fraction"].fillna(from_area)
    return rows.assign(width=width, height=height, box_fraction=boxes)[list(ROW_COLUMNS)]


def _features(digests: pd.Series, width: int, known: Cache | None, journal: Journal) -> Rows:
    """Each digest's features, from the earlier cache where it has them and else the journal."""
    place = {} if known is None else {key: n for n, key in enumerate(known.rows["digest"])}

    def read(rows: slice) -> NDArray[np.float32]:
        wanted = digests.iloc[rows].tolist()
        old = np.array([place.get(digest, -1) for digest in wanted])
        block = np.empty((len(wanted), width), np.float32)
        if known is not None:
            block[old >= 0] = take(known.features, old[old >= 0])
        for row in np.flatnonzero(old < 0):
            block[row] = journal.features(wanted[row])
        return block

    return Lazy((len(digests), width), read)
