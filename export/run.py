"""Export a study: build the graph aside, verify it, and only then put it in place."""

import hashlib
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from lastlayer.cache.errors import InputError
from lastlayer.serve_min.model import FORMAT_VERSION, GRAPH_NAME, Model
from lastlayer.study import Study, fit_study
from lastlayer.study.fit.fitted import Fitted, Gated
from lastlayer.study.report.summary import served_in_words, served_warnings

from . import folder, trials
from .graph import compose
from .verify import INT8_MIN_PHOTOS, Trial, verify

_CALIBRATION_PHOTOS = 32


@dataclass(frozen=True)
class Export:
    graph: Path
    summary: str


def export_model(
    study: Study,
    out: str | Path,
    *,
    photos: Sequence[Path] = (),
    int8: bool = False,
    checkpoint: Path | None = None,
) -> Export:
    """Do what `lastlayer export` does. On any failure `out` is left as it was."""
    out, recipe = Path(out).resolve(), study.cache.provenance.recipe
    folder.check_destination(out)
    if not recipe.from_photos and (int8 or photos):
        raise InputError("an imported cache has no backbone to quantise or to run on photos")
    if recipe.view.keys() - {"size", "filter"}:
        raise InputError(f"the cache holds altered photos ({recipe.view}); export the plain cache")
    if recipe.precision == "int8" and recipe.from_photos and not int8:
        raise InputError(
            "the cache was extracted in int8, so serving what was measured needs --int8"
        )
    files = trials.find_photos(photos)
    if int8 and len(files) < INT8_MIN_PHOTOS:
        raise InputError(
            f"int8 is accepted only when verified on at least {INT8_MIN_PHOTOS} photos, and "
            f"{len(files)} were given: add --photos FOLDER"
        )
    fitted = fit_study(study)
    if (layer := fitted.layer) is None or fitted.gate is None:
        raise InputError(
            "there is no temperature or gate to export: the home source is only a test set, or its "
            "logits are not linear. To split it anew, set remake = true under [splits] in a "
            "STUDY.toml"
        )
    remarks: list[str] = []
    backbone, inputs, what = None, trials.cached_rows(study), "cached rows"
    if recipe.from_photos:
        backbone, inputs = _backbone_and_trials(study, files, int8, checkpoint, remarks.append)
        what = "photos" if files else "generated images"
    out.parent.mkdir(parents=True, exist_ok=True)
    # Inside `out` where it exists: it may be a mount, and a rename cannot cross those.
    with tempfile.TemporaryDirectory(
        prefix=".export-", dir=out if out.exists() else out.parent
    ) as name:
        draft = Path(name)
        onnx.save(
            compose(backbone, layer, _metadata(fitted, fitted.gate, int8)), draft / GRAPH_NAME
        )
        spread = float(np.std(fitted.gate.scored.served))
        agreement = verify(Model(draft, threads=1), layer, inputs, int8, spread)
        precision = "int8" if int8 else "float32"
        verified = (
            f"The {precision} graph was held against the analysis on {agreement.n:,} {what}: "
            f"{agreement.in_words()}."
        )
        folder.write_companions(draft, fitted, verified)
        folder.move_into_place(draft, out)
    lines = [served_in_words(fitted), *(f"Skipped {remark}" for remark in remarks), verified]
    return Export(
        out / GRAPH_NAME, "\n".join(lines + [f"Warning: {w}" for w in served_warnings(fitted)])
    )


def _metadata(fitted: Fitted, gate: Gated, int8: bool) -> dict[str, Any]:
    recipe, policy = fitted.study.cache.provenance.recipe, fitted.policies.whole
    return {
        "format": FORMAT_VERSION,
        "classes": fitted.design.classes,
        "preprocessing": recipe.preprocessing,
        "model": recipe.model,
        "weights_digest": recipe.weights_digest,
        "precision": "int8" if int8 else "float32",
        "head": fitted.head.kind,
        "temperature": policy.calibrator.temperature,
        "gate": gate.method,
        "threshold": policy.threshold,
    }


def _backbone_and_trials(
    study: Study,
    files: list[Path],
    int8: bool,
    checkpoint: Path | None,
    skip: Callable[[str], None],
) -> tuple[onnx.ModelProto, Iterator[Trial]]:
    from lastlayer.extract import convert  # torch: a features-in graph does without it
    from lastlayer.extract.backbones import backbone_of

    backbone = backbone_of(study.cache, checkpoint)
    graph = backbone.to_onnx()
    if int8:
        calibration = []
        if not convert.matmul_heavy(graph):  # photos that set the scales do not also verify them
            files = sorted(files, key=lambda file: hashlib.sha256(bytes(Path(file.name))).digest())
            chosen, files = files[:_CALIBRATION_PHOTOS], files[_CALIBRATION_PHOTOS:]
            calibration = [t.batch for t in trials.photos(chosen, study, backbone, True, skip)]
        graph = convert.to_int8(graph, calibration)
    return graph, trials.photos(
        files, study, backbone, int8, skip
    ) if files else trials.generated_images(backbone)
