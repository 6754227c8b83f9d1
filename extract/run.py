"""Fill a cache: compute the features that are not yet known, then write it whole."""

import hashlib
import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from tqdm import tqdm

from lastlayer.cache import Cache, Outputs, Provenance, Recipe, read_cache
from lastlayer.cache.errors import InputError
from lastlayer.cache.hdf5 import close_cache, is_cache, write_draft
from lastlayer.cache.matrices import Lazy, Rows, take
from lastlayer.cache.records import ROW_COLUMNS, SKIPPED_COLUMNS, package_versions
from lastlayer.cache.tables import read_class_list
from lastlayer.serve_min.outputs import writing_file
from lastlayer.serve_min.threads import in_parallel, usable_cpus

from . import engines, resume
from .backbones import Backbone, load_backbone
from .class_names import prompts_for, prompts_in
from .decoding import identify
from .journal import Journal, open_journal
from .options import FLOAT16_ON_CUDA, Options
from .pixel_rules import choose_pixel_rules
from .sources import Photos, sample_of
from .trained_with import parse_trained_with
from .views import parse_view

_TRIAL_PHOTOS = 8

Say = Callable[[str], None]
HeadCheck = Callable[[Outputs | None], None]


def extract_photos(
    photos: Photos, out: Path, options: Options, say: Say, check_head: HeadCheck | None = None
) -> Cache:
    """`check_head` sees the backbone's outputs before any photo is computed, and may raise."""
    with ExitStack() as until_renamed, writing_file(out, "extract", recognise=is_cache) as draft:
        journal = until_renamed.enter_context(open_journal(out.resolve()))
        earlier = resume.earlier_cache(out, options.overwrite)
        run = _Run(photos, out, options, say, journal, None if options.overwrite else earlier)
        try:
            write_draft(run.fill(earlier, check_head), draft)
        except OSError as error:
            cause = f"{error.filename}: {error.strerror}" if error.filename else error
            kept = ". Earlier work is kept, and the same command resumes"
            raise OSError(f"{cause}{kept if journal.recipe() else ''}") from error
        finally:
            if earlier:
                close_cache(earlier)
    return read_cache(out)


@dataclass(frozen=True)
class _Run:
    """`protected` is the cache at `out`, unless the user has asked to overwrite it."""

    photos: Photos
    out: Path
    options: Options
    say: Say
    journal: Journal
    protected: Cache | None

    def fill(self, earlier: Cache | None, check_head: HeadCheck | None) -> Cache:
        options, journal, protected = self.options, self.journal, self.protected
        before = protected.provenance.recipe if protected else journal.recipe()
        before = None if options.overwrite else before
        backbone = self._backbone(before)
        made = self._provenance(backbone, before)
        if protected:
            resume.check_made_alike(self.out, protected, made, options.compact)
            resume.check_names_stay(self.out, protected, backbone.outputs, options)
        if check_head:
            check_head(backbone.outputs)
        converted = self._tried_engine(backbone, made) if options.check and not before else None
        resume.continue_journal(journal, self.out, made.recipe, options.overwrite)
        reusable = earlier and resume.is_reusable(earlier, made.recipe, options.compact)
        known = earlier if reusable else None

        sampled = self._sampled(known)
        number, count = options.shard or (1, 1)
        rows = sampled.iloc[(number - 1) % count :: count].assign(digest="", reason="")
        if known or journal.recipe():  # otherwise each file is read only once, to decode it
            rows = self._identified(rows, known)
            self._check_rows_stay(rows)
            if not options.overwrite:
                resume.check_unfinished_work_stays(self.out, journal, rows)
        new = rows[(rows["reason"] == "") & ~rows["digest"].isin(_sizes(known))]
        todo = new[~new["digest"].isin(journal.sizes())]
        if len(todo):
            # The size of the whole job, so that its shards and resumptions take the same engine.
            unlisted = len(sampled) - (len(known.rows) + len(known.skipped) if known else 0)
            convert = max(unlisted, len(new)) > engines.CONVERT_ABOVE
            engine = self._engine(backbone, made, convert, converted)
            rows.loc[todo.index, ["digest", "reason"]] = self._compute(engine, todo["file"], made)
        self._check_rows_stay(rows)
        cache = self._cache(rows, backbone, made, known)
        computed = (rows["reason"][todo.index] == "").sum()
        self.say(f"Computed {computed:,} photos; {len(cache.rows) - computed:,} were known.")
        return cache

    def _backbone(self, before: Recipe | None) -> Backbone:
        options, rows = self.options, self.photos.rows
        labels = rows["label"][rows["source"] == self.photos.sources[0].name]
        backbone = load_backbone(
            options.model,
            options.checkpoint,
            classes=read_class_list(options.classes) if options.classes else None,
            view=parse_view(options.view),
            trained_with=parse_trained_with(options.trained_with),
            earlier=before,
            prompts=prompts_in(options.names) if options.names else prompts_for(labels.unique()),
        )
        outputs = backbone.outputs
        for remark in backbone.remarks:
            self.say(remark)
        if options.names and not (outputs and outputs.zero_shot):
            raise InputError(
                f"{backbone.name} cannot read --names. That takes an image-text model with its "
                "tokenizer, such as --model siglip2, and --overwrite for a cache from before "
                "version 0.4. To name a classifier's outputs, use --classes"
            )
        if options.classes and outputs and outputs.zero_shot:
            raise InputError(f"{backbone.name} takes class names as --names, not --classes")
        recorded = before.preprocessing if before else None
        rules = choose_pixel_rules(backbone.spec, self.photos.inside_files(), options.fit, recorded)
        backbone.spec = rules.spec
        for remark in rules.remarks:
            self.say(remark)
        if outputs is None or not any(outputs.names):
            lack = "linear head of its own" if outputs is None else "class names (see --classes)"
            self.say(f"{backbone.name} has no {lack}, so the report will fit a probe")
        return backbone

    def _provenance(self, backbone: Backbone, before: Recipe | None) -> Provenance:
        options, device = self.options, "cluster"
        precision = options.precision or (before.precision if before else None)
        if not options.scheduler:
            device = engines.choose_device(options.device, precision, backbone)
        half = device.startswith("cuda") and backbone.name in FLOAT16_ON_CUDA
        made = Provenance(
            backbone.recipe(precision or ("float16" if half else "float32")),
            package_versions(*backbone.libraries, "onnxruntime", "pillow"),
            device,
            backbone.checkpoint,
            options.sample,
            read_with=options.read_with(),
        )
        if not options.shard:
            return made
        number, count = options.shard
        table = pd.concat([self.photos.rows.drop(columns="file"), self.photos.extra], axis=1)
        listing = f"{options.sample}\n{table.to_csv(index=False, lineterminator=chr(10))}"
        digest = hashlib.sha256(listing.encode(errors="replace")).hexdigest()
        return replace(made, shard=[number or count, count], listing_digest=digest)

    def _tried_engine(self, backbone: Backbone, made: Provenance) -> engines.Engine | None:
        """Stops at a backbone that could not ship. Its engine saves converting again."""
        if made.recipe.precision == "int8":
            files = self.photos.rows["file"]
            some = files.sample(min(len(files), _TRIAL_PHOTOS), random_state=0).tolist()
            return engines.checked_int8_engine(backbone, usable_cpus(), some)
        if backbone.known_to_export:
            return None
        try:
            return engines.converted_engine(backbone, usable_cpus())
        except InputError as error:
            raise InputError(
                f"{error}\nSo `export` could not ship this model, and no photo was extracted. For "
                "a report alone, add --no-check."
            ) from error

    def _check_rows_stay(self, rows: pd.DataFrame) -> None:
        if self.protected:
            others = self.photos.rows["file"].drop(rows.index)
            unchosen = set(filter(os.path.exists, others))
            resume.check_rows_stay(self.out, self.protected, rows[rows["reason"] == ""], unchosen)
            resume.check_columns_stay(self.out, self.protected, self.photos.rows, self.photos.extra)
            resume.check_classes_stay(self.out, self.protected, self.photos.rows)

    def _sampled(self, known: Cache | None) -> pd.DataFrame:
        rows = self.photos.rows
        if self.options.sample is None:
            return rows
        present = rows["file"].map(os.path.exists)
        away = resume.unreachable(self.protected and known, rows["file"][~present])
        if (rows := rows[present | rows.index.isin(away.index)]).empty:
            raise InputError("none of the listed photos exists")
        return sample_of(rows, self.options.sample)

    def _identified(self, rows: pd.DataFrame, known: Cache | None) -> pd.DataFrame:
        """With each photo's `digest`, or else the `reason` that it has none."""
        read = in_parallel(identify, rows["file"], usable_cpus(), ahead=256)
        found = list(tqdm(read, "reading", len(rows), unit=" photos", delay=2, leave=False))
        rows = rows.assign(digest=[one.digest for one in found], reason=[o.failure for o in found])
        unread = rows["file"][rows["reason"] != ""]
        if len(away := resume.unreachable(self.protected and known, unread)):
            rows.loc[away.index, "digest"], rows.loc[away.index, "reason"] = away, ""
            self.say(
                f"kept the rows of {len(away):,} listed photos that are out of reach, such as "
                f"{rows['file'][away.index[0]]}; --overwrite would drop them"
            )
        return rows

    def _engine(
        self, backbone: Backbone, made: Provenance, convert: bool, converted: engines.Engine | None
    ) -> engines.Engine:
        options, precision = self.options, made.recipe.precision
        if options.scheduler:
            from .cluster import ClusterEngine, Job

            job = Job(made.recipe, made.checkpoint, options.device, options.batch_size, convert)
            return ClusterEngine(options.scheduler, job, self.say)
        in_onnx = precision == "int8" or (
            convert and (made.device, precision) == ("cpu", "float32")
        )
        if converted and in_onnx:
            return converted
        return engines.make_engine(backbone, made.device, precision, options.batch_size, convert)

    def _compute(
        self, engine: engines.Engine, files: pd.Series, made: Provenance
    ) -> list[tuple[str, str]]:
        """Put the features in the journal. Returns each file's digest and reason for failing."""
        done: list[tuple[str, str]] = []
        with tqdm(None, "extracting", len(files), unit=" photos", smoothing=0.02) as bar:
            for block in engine.run(files):
                if not (finite := np.isfinite(block.features).all(axis=1)).all():
                    places = np.flatnonzero([not one.failure for one in block.photos])
                    raise _not_finite(files.iloc[len(done) + places[finite.argmin()]], made.recipe)
                self.journal.add(block)
                done += [(one.digest, one.failure) for one in block.photos]
                bar.update(len(block.photos))
        self.journal.commit()
        return done

    def _cache(
        self, rows: pd.DataFrame, backbone: Backbone, made: Provenance, known: Cache | None
    ) -> Cache:
        journal = self.journal
        kept = _with_sizes(rows[rows["reason"] == ""], _sizes(known) | journal.sizes())
        skipped = rows.loc[rows["reason"] != "", list(SKIPPED_COLUMNS)]
        if kept.empty and not self.options.shard:
            _, path, reason = skipped.iloc[0]
            raise InputError(f"none of the {len(rows):,} photos could be read ({path}: {reason})")
        names = set(journal.engines())
        if known and kept["digest"].isin(known.rows["digest"]).any():
            names.update(known.provenance.engines or ["unrecorded"])
        blank = {*journal.blank_digests(), *(known.blank_digests if known else ())}
        return Cache(
            rows=kept.join(self.photos.extra).reset_index(drop=True),
            features=_features(kept["digest"], backbone.width, known, journal),
            sources=self.photos.sources,
            provenance=replace(made, engines=sorted(names)),
            outputs=backbone.outputs,
            skipped=skipped,
            compact=self.options.compact,
            blank_digests=sorted(blank.intersection(kept["digest"])),
        )


def _not_finite(file: Path, recipe: Recipe) -> InputError:
    if recipe.precision == "float16":
        return InputError(
            f"the backbone overflows float16 on {file}; use --precision bfloat16 or float32, with "
            "--overwrite or another --out"
        )
    return InputError(f"the backbone gives NaN or infinity for {file}; check its weights")


def _sizes(cache: Cache | None) -> dict[str, tuple[int, int]]:
    rows = cache.rows if cache else pd.DataFrame(columns=ROW_COLUMNS)
    return dict(zip(rows["digest"], zip(rows["width"], rows["height"], strict=True), strict=True))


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
