"""Export a study: build the graph aside, verify it, and only then put it in place."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lastlayer.cache.errors import InputError
from lastlayer.serve_min.integrity import seal
from lastlayer.serve_min.model import FORMAT_VERSION, GRAPH_NAME, Model
from lastlayer.serve_min.outputs import writing_folder
from lastlayer.study import Study, fit_study
from lastlayer.study.fit.fitted import Fitted, Gated
from lastlayer.study.sections import find_warnings
from lastlayer.study.sections.drift import drift_reference
from lastlayer.study.sections.privacy import public_recipe
from lastlayer.study.sections.promises import served_in_words

from . import trials
from .card import CARD_NAME, model_card
from .checks import Checks
from .folder import write_companions
from .graph import compose
from .verify import INT8_MIN_PHOTOS
from .web import SITE_NAME, fetch_runtime, write_site
from .weights import with_int8_weights

# Equal arithmetic shows on a few photos; agreement between precisions is a rate.
_FEW_PHOTOS, _MANY_PHOTOS = 24, 300


@dataclass(frozen=True)
class Export:
    graph: Path
    summary: str
    site: Path | None = None


def export_model(
    study: Study,
    out: str | Path,
    *,
    photos: Sequence[Path] = (),
    int8: bool = False,
    web: bool = False,
    checkpoint: Path | None = None,
) -> Export:
    """Do what `lastlayer export` does. On any failure `out` is left as it was."""
    out, files = Path(out).resolve(), _photos_to_verify_on(study, photos, int8)
    recipe = study.cache.provenance.recipe
    if web and not recipe.from_photos:
        raise InputError("an imported cache has no backbone, so a site could not answer photos")
    with writing_folder(
        out, "export", [GRAPH_NAME], editable=lambda name: name != GRAPH_NAME
    ) as output:
        runtime = fetch_runtime() if web else None
        fitted, precision, remarks = fit_study(study), "int8" if int8 else "float32", list[str]()
        if (layer := fitted.layer) is None or fitted.gate is None:
            raise InputError(
                "there is no temperature or gate to export: the home source is only a test set, or "
                "its logits are not linear. To split it anew, set remake = true under [splits] in "
                "a STUDY.toml"
            )
        checks = Checks(study, layer, float(np.std(fitted.served.gate_score)))
        metadata = _metadata(fitted, fitted.gate, precision)
        graph = compose(None, layer, metadata).SerializeToString()
        passed = [checks.last_layer(graph)]
        (output.draft / GRAPH_NAME).write_bytes(seal(graph))
        if recipe.from_photos:
            # Not before now: a features-in graph needs no torch.
            from lastlayer.extract.backbones import backbone_of
            from lastlayer.extract.quantise import to_int8

            backbone = backbone_of(study.cache, checkpoint)
            network = backbone.to_onnx()
            if int8:  # a cache that was extracted in int8 is served as it was measured
                network = (to_int8 if recipe.precision == "int8" else with_int8_weights)(network)
            graph = compose(network, layer, metadata).SerializeToString()
            (output.draft / GRAPH_NAME).write_bytes(seal(graph))
            inputs, what = trials.generated_images(backbone.spec), "generated images"
            if files:
                inputs, what = trials.photos(files, study, backbone.spec, remarks.append), "photos"
            passed += checks.whole(Model(output.draft, threads=1), backbone, inputs, what, int8)
        write_companions(output.draft)
        if runtime:
            write_site(output.draft, metadata, runtime)
        (output.draft / CARD_NAME).write_text(model_card(fitted, precision, passed), "utf-8")
    remarks += [f"Kept your edit of {name}." for name in output.kept]
    warnings = [f"Warning: {warning}" for warning in find_warnings(fitted)]
    summary = "\n".join([served_in_words(fitted), *remarks, *passed, *warnings])
    return Export(out / GRAPH_NAME, summary, out / SITE_NAME if web else None)


def _photos_to_verify_on(study: Study, given: Sequence[Path], int8: bool) -> list[Path]:
    """Those given, or else the cache's own. Requests that cannot be met fail here, at once."""
    recipe = study.cache.provenance.recipe
    if not recipe.from_photos:
        if int8 or given:
            raise InputError("an imported cache has no backbone to quantise or to run on photos")
        return []
    if recipe.view.keys() - {"size", "filter"}:
        raise InputError(f"the cache holds altered photos ({recipe.view}); export the plain cache")
    if recipe.precision == "int8" and not int8:
        raise InputError(
            "the cache was extracted in int8, so serving what was measured needs --int8"
        )
    most = _MANY_PHOTOS if int8 or recipe.precision != "float32" else _FEW_PHOTOS
    files = trials.find_photos(given) if given else trials.photos_at_hand(study, most)
    if int8 and len(files) < INT8_MIN_PHOTOS:
        raise InputError(
            f"int8 is accepted only when verified on at least {INT8_MIN_PHOTOS} photos, and "
            f"{len(files)} were found: add --photos FOLDER"
        )
    return files


def _metadata(fitted: Fitted, gate: Gated, precision: str) -> dict[str, Any]:
    recipe, policy = public_recipe(fitted.study.cache.provenance.recipe), fitted.policies.whole
    return {
        "format": FORMAT_VERSION,
        "classes": fitted.design.classes,
        "preprocessing": recipe.preprocessing,
        "model": recipe.model,
        "weights_digest": recipe.weights_digest,
        "precision": precision,
        "head": fitted.head.kind,
        "temperature": policy.calibrator.temperature,
        "gate": gate.method,
        "threshold": policy.threshold,
        "max_error": fitted.study.settings.confidence.max_error,
        "min_confidence": policy.min_confidence,
        "reference": drift_reference(fitted).to_json(),
    }
