"""Build the graph aside, verify it, and only then put it in place."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from lastlayer.analysis.classifier import Classifier
from lastlayer.analysis.core.arrays import Ints, take
from lastlayer.analysis.policy.rule import ACCEPT_ALL
from lastlayer.cache.errors import InputError
from lastlayer.serve_min.integrity import seal
from lastlayer.serve_min.model import FORMAT_VERSION, GRAPH_NAME, Model
from lastlayer.serve_min.outputs import writing_folder
from lastlayer.study import Study, fit_study
from lastlayer.study.fitted import Fitted
from lastlayer.study.sections import find_warnings
from lastlayer.study.sections.drift import drift_reference, reference_rows
from lastlayer.study.sections.privacy import public_recipe
from lastlayer.study.sections.promises import served_in_words

from . import trials
from .card import CARD_NAME, classifier_card, study_card, training_data_in_words
from .checks import check_backbone, check_last_layer
from .folder import write_companions
from .graph import compose, reorder_gelu
from .web import SITE_NAME, fetch_runtime, has_site, write_site
from .weights import with_int8_weights

_FEATURE_ROWS = 500


@dataclass(frozen=True)
class Export:
    graph: Path
    summary: str
    site: Path | None = None


def export_model(
    study: Study | Classifier,
    out: str | Path,
    *,
    photos: Sequence[Path] = (),
    int8: bool = False,
    web: bool = False,
    checkpoint: Path | None = None,
) -> Export:
    """Do what `lastlayer export` does. On any failure `out` is left as it was.

    A fitted `Classifier`, like a study of imported features, gives a model that takes features.
    """
    out = Path(out).resolve()
    web = web or has_site(out)
    if not isinstance(study, Study | Classifier):
        raise InputError(
            f"export_model takes a study or a fitted Classifier, not a {type(study).__name__}"
        )
    if isinstance(study, Study) and study.cache.provenance.recipe.from_photos:
        photos = trials.choose_photos(study, photos, int8)
    elif int8 or photos:
        raise InputError("imported features have no backbone to quantise or to run on photos")
    elif web:
        raise InputError(
            "imported features have no backbone, so a site could not answer photos: leave out "
            f"--web, and export to a folder without {SITE_NAME}/"
        )
    with writing_folder(out, "export", [GRAPH_NAME], lambda name: name != GRAPH_NAME) as output:
        runtime = fetch_runtime(out) if web else None
        if isinstance(study, Study):
            lines = _write_study(study, output.draft, photos, int8, checkpoint)
        else:
            lines = _write_classifier(study, output.draft)
        write_companions(output.draft)
        if runtime:
            write_site(output.draft, runtime)
    lines += [f"Kept your edit of {name}." for name in output.kept]
    return Export(out / GRAPH_NAME, "\n".join(lines), out / SITE_NAME if web else None)


def _write_classifier(classifier: Classifier, folder: Path) -> list[str]:
    """Write the graph and the card, and return the lines of the summary."""
    classifier.check_fitted()
    layer, held_out = classifier.layer_, classifier.held_out_
    rows = np.random.default_rng(0).permutation(len(held_out.groups))
    metadata = _metadata(classifier, rows[~np.isnan(held_out.gate_score[rows])])
    model = _save(compose(None, layer, metadata), folder)
    features = trials.generated_features(classifier.class_means_, classifier.std_, _FEATURE_ROWS)
    checks = [check_last_layer(model, layer, features, "generated rows")]
    (folder / CARD_NAME).write_text(classifier_card(classifier, checks), "utf-8")
    return [training_data_in_words(classifier), *checks]


def _write_study(
    study: Study, folder: Path, photos: Sequence[Path], int8: bool, checkpoint: Path | None
) -> list[str]:
    """Write the graph and the card, and return the lines of the summary."""
    recipe, fitted = study.cache.provenance.recipe, fit_study(study)
    if not fitted.takes_features:
        raise InputError(
            "the imported logits are not a linear function of the features, so no graph can "
            'give them. Set head = "probe" in a STUDY.toml, with remake = true under [splits] '
            "if there are no training rows"
        )
    lines = [*(f"Warning: {warning}" for warning in find_warnings(fitted)), served_in_words(fitted)]
    metadata = _study_metadata(fitted, "int8" if int8 else "float32")
    model = _save(compose(None, fitted.layer, metadata), folder)
    features = take(study.features, study.data.sample(study.data.all_rows, _FEATURE_ROWS))
    checks = [check_last_layer(model, fitted.layer, features, "cached rows")]
    if recipe.from_photos:
        # Imported only now: a graph that takes features needs no torch.
        from lastlayer.extract.backbones import backbone_of
        from lastlayer.extract.quantise import to_int8

        backbone = backbone_of(study.cache, checkpoint)
        network, metadata["licence"] = backbone.to_onnx(), backbone.licence
        if recipe.precision == "int8":  # it is served as it was measured
            network = to_int8(network)
        else:
            reorder_gelu(network.graph)
            network = with_int8_weights(network) if int8 else network
        model = _save(compose(network, fitted.layer, metadata), folder)
        inputs, what = trials.generated_images(backbone.spec), "generated images"
        if photos:
            inputs, what = trials.photos(photos, study, backbone.spec, lines.append), "photos"
        checks += check_backbone(model, backbone, fitted, inputs, what)
    (folder / CARD_NAME).write_text(study_card(fitted, metadata, checks), "utf-8")
    return [*lines, training_data_in_words(fitted.classifier), *checks]


def _save(graph: onnx.ModelProto, folder: Path) -> Model:
    """The graph as a server will load it."""
    (folder / GRAPH_NAME).write_bytes(seal(graph.SerializeToString()))
    return Model(folder, threads=1)


def _metadata(classifier: Classifier, rows: Ints) -> dict[str, Any]:
    """rows: held-out rows in random order, against which drift is measured."""
    layer, gate = classifier.layer_, classifier.layer_.policy.gate
    reference = drift_reference(classifier.held_out_, rows) if gate < ACCEPT_ALL else None
    return {
        "format": FORMAT_VERSION,
        "classes": [str(label) for label in layer.classes],
        "preprocessing": None,
        "precision": "float32",
        "temperature": layer.calibrator.temperature,
        "threshold": gate if gate < ACCEPT_ALL else None,
        "max_error": classifier.max_error and float(classifier.max_error),
        "max_missed": {str(k): float(v) for k, v in (classifier.max_missed or {}).items()},
        "min_confidence": layer.policy.min_confidence,
        "reference": reference and reference.to_json(),
    }


def _study_metadata(fitted: Fitted, precision: str) -> dict[str, Any]:
    recipe = public_recipe(fitted.study.cache.provenance.recipe)
    return _metadata(fitted.classifier, reference_rows(fitted.split)) | {
        "preprocessing": recipe.preprocessing,
        "model": recipe.model,
        "weights_digest": recipe.weights_digest,
        "precision": precision,
        "head": fitted.head.kind,
        "gate": fitted.gate_method,
    }
