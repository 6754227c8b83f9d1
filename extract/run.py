"""Fill a cache: compute the features that are not yet known, then write it whole."""

import hashlib
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from tqdm import tqdm

from lastlayer.cache import Cache, Outputs, Provenance, Recipe, read_cache
from lastlayer.cache.errors import InputError
from lastlayer.cache.hdf5 import close_cache, is_cache, write_draft
from lastlayer.cache.matrices import stacked
from lastlayer.cache.records import ROW_COLUMNS, SKIPPED_COLUMNS, package_versions
from lastlayer.cache.tables import read_class_list
from lastlayer.serve_min.outputs import writing_file
from lastlayer.serve_min.threads import in_parallel, usable_cpus

from .backbones import Backbone, load_backbone
from .class_names import prompts_for, prompts_in
from .decoding import Block, identify
from .engines import CONVERT_ABOVE, check_exports, choose_device, make_engine
from .journal import Journal, open_journal
from .options import FLOAT16_ON_CUDA, Options, Say
from .pixel_rules import choose_pixel_rules
from .resume import EarlierWork, present_rows, unmounted
from .sources import Photos, sample_of
from .trained_with import parse_trained_with
from .views import parse_view


def extract_photos(
    photos: Photos,
    out: Path,
    options: Options,
    say: Say,
    check_head: Callable[[Outputs | None], object] | None = None,
) -> Cache:
    """`check_head` sees the backbone's outputs before any photo is computed, and may raise."""
    with ExitStack() as until_renamed, writing_file(out, "extract", recognise=is_cache) as draft:
        journal = until_renamed.enter_context(open_journal(out.resolve()))
        earlier = EarlierWork(out, journal, options)
        try:
            backbone = _load_backbone(photos, options, earlier.recipe, say)
            made = _provenance(photos, options, earlier.recipe, backbone)
            if check_head:
                check_head(backbone.outputs)
            if options.check and not earlier.recipe:
                check_exports(backbone, made.recipe.precision, photos.rows["file"])
            earlier.continue_with(made, backbone.outputs)
            write_draft(_fill(photos, options, earlier, backbone, made, say), draft)
        except OSError as error:
            cause = f"{error.filename}: {error.strerror}" if error.filename else error
            kept = ". Earlier work is kept, and the same command resumes"
            raise OSError(f"{cause}{kept if journal.recipe() else ''}") from error
        finally:
            if earlier.cache:
                close_cache(earlier.cache)
    return read_cache(out)


def _load_backbone(photos: Photos, options: Options, before: Recipe | None, say: Say) -> Backbone:
    labels = photos.rows["label"][photos.rows["source"] == photos.sources[0].name]
    backbone = load_backbone(
        options.model,
        options.checkpoint,
        classes=read_class_list(options.classes) if options.classes else None,
        view=parse_view(options.view),
        trained_with=parse_trained_with(options.trained_with),
        earlier=before,
        prompts=prompts_in(options.names) if options.names else prompts_for(labels.unique()),
        int8=options.precision == "int8",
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
    backbone.spec = choose_pixel_rules(backbone.spec, photos, options.fit, before, say)
    if outputs is None or not any(outputs.names):
        lack = "linear head of its own" if outputs is None else "class names (see --classes)"
        say(f"{backbone.name} has no {lack}, so the report will fit a probe")
    return backbone


def _provenance(
    photos: Photos, options: Options, before: Recipe | None, backbone: Backbone
) -> Provenance:
    precision, device = options.precision or (before.precision if before else None), "cluster"
    if not options.scheduler:
        device = choose_device(options.device, precision, backbone)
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
    columns = ["path", "split", "label", "box_fraction", "box_area", "source"]
    table = pd.concat([photos.rows[columns], photos.extra], axis=1)
    listing = f"{options.sample}\n" + table.to_csv(index=False, lineterminator="\n")
    digest = hashlib.sha256(listing.encode(errors="replace")).hexdigest()
    return replace(made, shard=[number or count, count], listing_digest=digest)


def _fill(
    photos: Photos,
    options: Options,
    earlier: EarlierWork,
    backbone: Backbone,
    made: Provenance,
    say: Say,
) -> Cache:
    """Each row gets its photo's `digest`, or else the `reason` that it could not be read."""
    listed, known = photos.rows, earlier.reusable
    if options.sample is not None:
        listed = sample_of(present_rows(listed, earlier.protected and known), options.sample)
    number, count = options.shard or (1, 1)
    rows = listed.iloc[(number - 1) % count :: count].assign(digest="", reason="")
    if stores := earlier.stores():  # otherwise each file is read only once, to decode it
        rows = _with_digests(rows, earlier.protected and known, say)
        earlier.check_rows_stay(photos, rows)
        earlier.check_unfinished_rows_stay(rows)
    new = rows[(rows["reason"] == "") & ~rows["digest"].isin(known.rows["digest"] if known else ())]
    files = new["file"][~new["digest"].isin(_index(stores).index)]
    if len(files):
        # The size of the whole job, so that its shards and resumptions take the same engine.
        added = len(listed) - (len(known.rows) + len(known.skipped) if known else 0)
        convert, precision = max(added, len(new)) > CONVERT_ABOVE, made.recipe.precision
        if options.scheduler:
            from .cluster import run_on_cluster  # needs Dask

            blocks = run_on_cluster(files, made, options, convert, say)
        else:
            engine = make_engine(backbone, made.device, precision, options.batch_size, convert)
            blocks = engine.run(files)
        done = _save_blocks(blocks, files, earlier.journal, precision)
        rows.loc[files.index, ["digest", "reason"]] = done
    earlier.check_rows_stay(photos, rows)
    cache = _assemble(photos, rows, earlier.stores(), backbone, made)
    computed = (rows["reason"][files.index] == "").sum()
    say(f"Computed {computed:,} photos; {len(cache.rows) - computed:,} were known.")
    return replace(cache, compact=options.compact)


def _with_digests(rows: pd.DataFrame, earlier: Cache | None, say: Say) -> pd.DataFrame:
    """A photo on a disk that is not mounted keeps its digest from the `earlier` cache."""
    read = in_parallel(identify, rows["file"], usable_cpus(), ahead=256)
    found = list(tqdm(read, "reading", len(rows), unit=" photos", delay=2, leave=False))
    rows = rows.assign(digest=[one.digest for one in found], reason=[one.failure for one in found])
    if len(away := unmounted(rows["file"][rows["reason"] != ""], earlier)):
        rows.loc[away.index, "digest"], rows.loc[away.index, "reason"] = away, ""
        say(
            f"kept the rows of {len(away):,} listed photos that are out of reach, such as "
            f"{rows['file'][away.index[0]]}; --overwrite would drop them"
        )
    return rows


def _save_blocks(
    blocks: Iterable[Block], files: pd.Series, journal: Journal, precision: str
) -> list[tuple[str, str]]:
    """Put the features in the journal. Returns each file's digest and reason for failing."""
    done: list[tuple[str, str]] = []
    with tqdm(None, "extracting", len(files), unit=" photos", smoothing=0.02) as bar:
        for block in blocks:
            if not (finite := np.isfinite(block.features).all(axis=1)).all():
                places = np.flatnonzero([not one.failure for one in block.photos])
                file = files.iloc[len(done) + places[finite.argmin()]]
                raise InputError(
                    f"the backbone overflows float16 on {file}; use --precision bfloat16 or "
                    "float32, with --overwrite or another --out"
                    if precision == "float16"
                    else f"the backbone gives NaN or infinity for {file}; check its weights"
                )
            journal.add(block)
            done += [(one.digest, one.failure) for one in block.photos]
            bar.update(len(block.photos))
    journal.commit()
    return done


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
    matrices = [store.features for store in stores] or [np.empty((0, backbone.width))]
    used = [store for store in stores if kept["digest"].isin(store.rows["digest"]).any()]
    names = {name for store in used for name in store.provenance.engines or ["unrecorded"]}
    blank = {digest for store in used for digest in store.blank_digests}
    return Cache(
        rows=kept[list(ROW_COLUMNS)].join(photos.extra).reset_index(drop=True),
        features=stacked(matrices, kept["place"].to_numpy()),
        sources=photos.sources,
        provenance=replace(made, engines=sorted(names)),
        outputs=backbone.outputs,
        skipped=skipped,
        blank_digests=sorted(blank.intersection(kept["digest"])),
    )
