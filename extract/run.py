"""Fill a cache: compute the features that are not yet known, then write it whole."""

import hashlib
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from lastlayer.cache import Cache, Outputs, Provenance, Recipe, read_cache
from lastlayer.cache.errors import InputError
from lastlayer.cache.hdf5 import close_cache, is_cache, write_draft
from lastlayer.cache.matrices import stacked
from lastlayer.cache.records import ROW_COLUMNS, SKIPPED_COLUMNS, package_versions
from lastlayer.cache.sampling import drawing_order
from lastlayer.cache.tables import read_class_list
from lastlayer.serve_min.outputs import writing_file
from lastlayer.serve_min.threads import in_parallel, usable_cpus

from .backbones import Backbone, open_backbone
from .class_names import prompts_for, prompts_in
from .conversion import RUNTIME_VERSION
from .decoding import Block, identify
from .engines import Engine, check_exports, choose_device, make_engine, precision_on
from .journal import Journal, open_journal
from .options import FLOAT16_ON_CUDA, Options, Say
from .pixel_rules import choose_pixel_rules
from .progress import checked, progress_bar
from .resume import EarlierWork, present_rows, unmounted
from .sources import Photos, sample_of
from .trained_with import parse_trained_with
from .views import parse_view

FIRST_INSTALMENT = 48  # a screenful to label


def extract_photos(
    photos: Photos,
    out: Path,
    options: Options,
    say: Say,
    check_head: Callable[[Outputs | None], object] | None = None,
) -> Cache:
    """`check_head` sees the backbone's outputs before any photo is computed, and may raise."""
    extraction = _Extraction(photos, out, options, say, check_head)
    extraction.write()
    cache, computed = read_cache(out), extraction.computed
    say(f"Computed {computed:,} photos; {len(cache.rows) - computed:,} were known.")
    return cache


def extract_in_instalments(
    photos: Photos, out: Path, options: Options, say: Say, stop: threading.Event | None = None
) -> Iterator[int]:
    """Extract in `drawing_order`, and yield how many photos are left each time `out` is complete.

    Each instalment doubles the photos computed, so all the writing costs twice the last.
    Setting `stop` cuts the running instalment short, and makes it the last.
    """
    if is_cache(out) and not options.overwrite:  # otherwise its rows would be computed again
        close_cache(cache := read_cache(out))
        options = replace(options, compact=options.compact or cache.compact)
    extraction = _Extraction(photos, out, options, say, stop=stop)
    while True:
        yield (left := extraction.write(max(FIRST_INSTALMENT, extraction.computed)))
        if not left or (stop and stop.is_set()):
            return


class _Extraction:
    """One command's work. The backbone, its engine and the digests last from write to write."""

    def __init__(
        self,
        photos: Photos,
        out: Path,
        options: Options,
        say: Say,
        check_head: Callable[[Outputs | None], object] | None = None,
        stop: threading.Event | None = None,
    ) -> None:
        self._photos, self._out, self._options, self._say = photos, out, options, say
        self._check_head, self._stop = check_head, stop
        self._started, self.computed = False, 0

    def write(self, most: int | None = None) -> int:
        """Compute all new photos, or the first `most` in drawing order. Returns those left."""
        out = self._out
        with ExitStack() as until_renamed, writing_file(out, "extract", is_cache) as draft:
            journal = until_renamed.enter_context(open_journal(out.resolve()))
            earlier = EarlierWork(out, journal, self._options)
            try:
                if not self._started:
                    self._choose_backbone(earlier)
                earlier.continue_with(self._made, self._backbone.outputs)
                if not self._started:
                    self._choose_rows(earlier, in_drawing_order=most is not None)
                self._compute(self._unknown_files(earlier)[:most], journal)
                left = self._unknown_files(earlier)
                write_draft(self._cache(self._rows.drop(left.index), earlier), draft)
            except OSError as error:
                cause = f"{error.filename}: {error.strerror}" if error.filename else error
                kept = ". Earlier work is kept, and the same command resumes"
                raise OSError(f"{cause}{kept if journal.recipe() else ''}") from error
            finally:
                if earlier.cache:
                    close_cache(earlier.cache)
        self._started = True
        return len(left)

    def _choose_backbone(self, earlier: EarlierWork) -> None:
        photos, options, before = self._photos, self._options, earlier.recipe
        self._backbone = backbone = _open_backbone(photos, options, before, self._say)
        self._precision = options.precision or (before.precision if before else None)
        # Looking for a GPU imports torch, so a rerun waits until it has a photo to compute.
        device = earlier.protected.provenance.device if earlier.protected else self._device
        measured = backbone.name in FLOAT16_ON_CUDA and backbone.checkpoint is None
        default = "float16" if device.startswith("cuda") and measured else "float32"
        self._made = _provenance(photos, options, backbone, self._precision or default, device)
        if self._check_head:
            self._check_head(backbone.outputs)
        if options.check and not before:
            check_exports(backbone, self._made.recipe.precision, photos.rows["file"])

    @cached_property
    def _device(self) -> str:
        if self._options.scheduler:
            return "cluster"
        return choose_device(self._options.device, self._precision, self._backbone, self._say)

    @cached_property
    def _engine(self) -> Engine:
        options = self._options
        precision = precision_on(self._device, self._made.recipe.precision, options.precision)
        return make_engine(self._backbone, self._device, precision, options.batch_size)

    def _choose_rows(self, earlier: EarlierWork, in_drawing_order: bool) -> None:
        """Each row gets its photo's `digest`, or the `reason` that it is unreadable, once known."""
        rows, options = self._photos.rows, self._options
        known = earlier.reusable if earlier.protected else None
        if options.sample is not None:
            rows = sample_of(present_rows(rows, known), options.sample)
        number, count = options.shard or (1, 1)
        rows = rows.iloc[(number - 1) % count :: count].assign(digest="", reason="")
        if in_drawing_order or earlier.stores():  # otherwise a file is read once, to decode it
            rows = _with_digests(rows, known, self._say)
            earlier.check_rows_stay(self._photos, rows)
            earlier.check_unfinished_rows_stay(rows)
        self._rows = rows
        self._order = drawing_order(rows["digest"]) if in_drawing_order else np.arange(len(rows))

    def _unknown_files(self, earlier: EarlierWork) -> pd.Series:
        rows, known = self._rows.iloc[self._order], _index(earlier.stores()).index
        return rows["file"][(rows["reason"] == "") & ~rows["digest"].isin(known)]

    def _compute(self, files: pd.Series, journal: Journal) -> None:
        """Put the features in the journal."""
        if files.empty:
            return
        self._made = made = replace(self._made, device=self._device)
        done: list[tuple[str, str]] = []
        blocks, precision = self._blocks(files), made.recipe.precision
        for block in checked(blocks, files.tolist(), precision, disable=self._started):
            journal.add(block)
            done += [(one.digest, one.failure) for one in block.photos]
            self.computed += len(block.features)
            if self._stop and self._stop.is_set():
                break
        journal.commit()
        self._rows.loc[files.index[: len(done)], ["digest", "reason"]] = done

    def _blocks(self, files: pd.Series) -> Iterator[Block]:
        if not self._options.scheduler:
            return self._engine.run(files)
        from .cluster import run_on_cluster  # needs Dask

        return run_on_cluster(files, self._made, self._options, self._say)

    def _cache(self, rows: pd.DataFrame, earlier: EarlierWork) -> Cache:
        earlier.check_rows_stay(self._photos, rows)
        cache = _assemble(self._photos, rows, earlier.stores(), self._backbone, self._made)
        return replace(earlier.with_added_sources(cache, self._say), compact=self._options.compact)


def _open_backbone(photos: Photos, options: Options, before: Recipe | None, say: Say) -> Backbone:
    labels = photos.rows["label"][photos.rows["source"] == photos.sources[0].name]
    layers = options.layers or ("last" if before and not before.middle else "all")
    backbone = open_backbone(
        options.model,
        options.checkpoint,
        classes=read_class_list(options.classes) if options.classes else None,
        view=parse_view(options.view),
        trained_with=parse_trained_with(options.trained_with),
        earlier=before,
        prompts=prompts_in(options.names) if options.names else prompts_for(labels.unique()),
        int8=options.precision == "int8",
        middle=layers == "all",
        say=say,
    )
    outputs = backbone.outputs
    if options.names and not (outputs and outputs.zero_shot):
        raise InputError(
            f"{backbone.name} cannot read --names. That takes an image-text model with its "
            "tokenizer, such as --model siglip2, and --overwrite for a cache from before "
            "version 0.4. To name a classifier's outputs, use --classes"
        )
    if options.classes and outputs and outputs.zero_shot:
        raise InputError(f"{backbone.name} takes class names as --names, not --classes")
    inside = [source.name for source in photos.sources if not source.outside]
    files = {name: photos.rows["file"][photos.rows["source"] == name].tolist() for name in inside}
    backbone.spec = choose_pixel_rules(backbone.spec, files, options.fit, before, say)
    if outputs is None or not any(outputs.names):
        lack = "linear head of its own" if outputs is None else "class names (see --classes)"
        say(f"{backbone.name} has no {lack}, so the report will fit a probe")
    if options.layers == "all" and not backbone.middle:
        say(f"{backbone.name} has no middle layers that lastlayer can read")
    return backbone


def _provenance(
    photos: Photos, options: Options, backbone: Backbone, precision: str, device: str
) -> Provenance:
    made = Provenance(
        backbone.recipe(precision),
        package_versions(*backbone.libraries, "pillow") | {"onnxruntime": RUNTIME_VERSION},
        device,
        backbone.checkpoint,
        options.sample,
        read_with=options.read_with(),
    )
    if not options.shard:
        return made
    number, count = options.shard
    columns = ["path", "split", "label", "box_fraction", "box_area", "source"]
    table = pd.concat([photos.rows[columns], photos.extra], axis=1)
    listing = f"{options.sample}\n" + table.to_csv(index=False, lineterminator="\n")
    digest = hashlib.sha256(listing.encode(errors="replace")).hexdigest()
    return replace(made, shard=[number or count, count], listing_digest=digest)


def _with_digests(rows: pd.DataFrame, earlier: Cache | None, say: Say) -> pd.DataFrame:
    """A photo on a disk that is not mounted keeps its digest from the `earlier` cache."""
    read = in_parallel(identify, rows["file"], usable_cpus(), ahead=256)
    found = list(progress_bar("reading", len(rows), read, delay=2, leave=False))
    rows = rows.assign(digest=[one.digest for one in found], reason=[one.failure for one in found])
    if len(away := unmounted(rows["file"][rows["reason"] != ""], earlier)):
        rows.loc[away.index, "digest"], rows.loc[away.index, "reason"] = away, ""
        say(
            f"kept the rows of {len(away):,} listed photos that are out of reach, such as "
            f"{rows['file'][away.index[0]]}; --overwrite would drop them"
        )
    return rows


def _index(stores: list[Cache]) -> pd.DataFrame:
    """By digest: a photo's width and height, and its `place` in the `stores` laid end to end."""
    columns = ["digest", "width", "height"]
    tables = [store.rows[columns] for store in stores] or [pd.DataFrame(columns=columns)]
    held = pd.concat(tables, ignore_index=True).reset_index(names="place")
    return held.drop_duplicates("digest").set_index("digest").astype(int)


def _assemble(
    photos: Photos, rows: pd.DataFrame, stores: list[Cache], backbone: Backbone, made: Provenance
) -> Cache:
    """The new cache, which reads its features from the `stores` as it is written."""
    kept = rows[rows["reason"] == ""].join(_index(stores), on="digest")
    skipped = rows.loc[rows["reason"] != "", list(SKIPPED_COLUMNS)]
    if kept.empty and not made.shard:
        _, path, reason = skipped.iloc[0]
        raise InputError(f"none of the {len(rows):,} photos could be read ({path}: {reason})")
    from_area = (kept["box_area"] / (kept["width"] * kept["height"])).clip(upper=1)
    kept["box_fraction"] = kept["box_fraction"].fillna(from_area)
    # A shard may have no photo at all.
    no_features, no_middle = made.recipe.split_middle(np.empty((0, backbone.width)))
    features = [no_features, *(store.features for store in stores)]
    middles, places = [no_middle, *(store.middle for store in stores)], kept["place"].to_numpy()
    used = [store for store in stores if kept["digest"].isin(store.rows["digest"]).any()]
    names = {name for store in used for name in store.provenance.engines or ["unrecorded"]}
    blank = {digest for store in used for digest in store.blank_digests}
    return Cache(
        rows=kept[list(ROW_COLUMNS)].join(photos.extra).reset_index(drop=True),
        features=stacked(features, places),
        middle=None if no_middle is None else stacked(middles, places),
        sources=photos.sources,
        provenance=replace(made, engines=sorted(names)),
        outputs=backbone.outputs,
        skipped=skipped,
        blank_digests=sorted(blank.intersection(kept["digest"])),
    )
