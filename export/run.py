"""Build the graph aside, verify it, and only then put it in place."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from lastlayer.analysis.classifier import Classifier
from lastlayer.analysis.core.arrays import Ints, take
from lastlayer.analysis.policy.rule import ACCEPT_ALL
from lastlayer.cache import Provenance, Recipe
from lastlayer.cache.errors import InputError
from lastlayer.extract.backbones import backbone_for
from lastlayer.extract.conversion import converted, generated_images, running
from lastlayer.extract.options import Say, paths
from lastlayer.extract.quantise import to_int8
from lastlayer.review.exports import record_export
from lastlayer.serve_min.integrity import seal
from lastlayer.serve_min.model import FORMAT_VERSION, GRAPH_NAME, Model
from lastlayer.serve_min.outputs import writing_folder
from lastlayer.study import Study, fit_study, measure_study, open_study
from lastlayer.study.drift_reference import drift_reference, reference_rows
from lastlayer.study.privacy import public_recipe

from . import trials
from .card import CARD_NAME, classifier_card, results_card, training_data_in_words
from .checks import check_backbone, check_last_layer
from .folder import write_companions
from .graph import compose, reorder_gelu
from .pipelines import Pipeline, unpack
from .web import SITE_NAME, fetch_runtime, has_site, write_site
from .weights import with_int8_weights

_FEATURE_ROWS = 500


@dataclass(frozen=True)
class Export:
    graph: Path
    summary: str
    site: Path | None = None


@dataclass(frozen=True)
class _Backbone:
    """What made the features from photos, and the photos to verify its graph on."""

    made: Provenance
    photos: Sequence[Path]
    int8: bool


def export_model(
    study: Study | Classifier | Pipeline | str | PathLike[str],
    out: str | PathLike[str],
    *,
    photos: Sequence[str | PathLike[str]] = (),
    int8: bool = False,
    web: bool = False,
    checkpoint: Path | None = None,
) -> Export:
    """Do what `lastlayer export` does. On any failure `out` is left as it was.

    study: also the path of a cache or study file, or a fitted pipeline of an `Embedder` and a
    `Classifier`. A `Classifier` alone, like imported features, gives a model that takes features.
    """
    out = Path(out).resolve()
    web = web or has_site(out)
    given = open_study(Path(study)) if isinstance(study, str | PathLike) else study
    source, made = (given, given.cache.provenance) if isinstance(given, Study) else unpack(given)
    backbone = None
    if made and made.recipe.from_photos:
        own = source if isinstance(source, Study) else None
        chosen = trials.choose_photos(made.recipe, own, paths(photos), int8)
        backbone = _Backbone(replace(made, checkpoint=checkpoint or made.checkpoint), chosen, int8)
    elif int8 or photos:
        raise InputError("imported features have no backbone to quantise or to run on photos")
    elif web:
        raise InputError(
            "imported features have no backbone, so a site could not answer photos: leave out "
            f"--web, and export to a folder without {SITE_NAME}/"
        )
    with writing_folder(out, "export", [GRAPH_NAME], lambda name: name != GRAPH_NAME) as output:
        runtime = fetch_runtime(out) if web else None
        if isinstance(source, Study):
            model, lines = _write_study(source, backbone, output.draft)
            learnt = source.cache.rows["digest"][source.data.train | source.data.calibration]
            record_export(out, output.draft, model, learnt)
        else:
            model, lines = _write_classifier(source, backbone, output.draft)
            record_export(out, output.draft, model)
        write_companions(output.draft)
        if runtime:
            write_site(output.draft, runtime)
    lines += [f"Kept your edit of {name}." for name in output.kept]
    return Export(out / GRAPH_NAME, "\n".join(lines), out / SITE_NAME if web else None)


def _write_classifier(
    classifier: Classifier, backbone: _Backbone | None, folder: Path
) -> tuple[Model, list[str]]:
    """Write the graph and the card. Returns the graph as served, and the lines of the summary."""
    layer, held_out = classifier.layer_, classifier.held_out_
    rows = np.random.default_rng(0).permutation(len(held_out.groups))
    metadata = _metadata(classifier, rows[~np.isnan(held_out.gate_score[rows])])
    if backbone:
        metadata |= _recipe_metadata(backbone.made.recipe)
    elif hasattr(classifier, "feature_names_in_"):
        metadata["columns"] = classifier.feature_names_in_.tolist()
    model = _save(compose(None, layer, metadata), folder)
    features = trials.generated_features(classifier.class_means_, classifier.std_, _FEATURE_ROWS)
    lines, checks = list[str](), [check_last_layer(model, layer, features, "generated rows")]
    if backbone:
        model, more = _with_backbone(backbone, classifier, None, metadata, folder, lines.append)
        checks += more
    (folder / CARD_NAME).write_text(classifier_card(classifier, checks, metadata), "utf-8")
    return model, [*lines, training_data_in_words(classifier), *checks]


def _write_study(study: Study, backbone: _Backbone | None, folder: Path) -> tuple[Model, list[str]]:
    """Write the graph and the card. Returns the graph as served, and the lines of the summary."""
    fitted = fit_study(study)
    if not fitted.takes_features:
        raise InputError(
            "the imported logits are not a linear function of the features, so no graph can "
            'give them. Set head = "probe" in a STUDY.toml, with remake = true under [splits] '
            "if there are no training rows"
        )
    results = measure_study(fitted)
    lines = results.verdict_in_words()
    classifier = fitted.classifier
    metadata = _metadata(classifier, reference_rows(fitted.split))
    metadata |= _recipe_metadata(study.cache.provenance.recipe)
    metadata |= {"head": fitted.head.kind, "gate": fitted.gate_method}
    model = _save(compose(None, fitted.layer, metadata), folder)
    features = take(study.features, study.data.sample(study.data.all_rows, _FEATURE_ROWS))
    checks = [check_last_layer(model, fitted.layer, features, "cached rows")]
    if backbone:
        model, more = _with_backbone(backbone, classifier, study, metadata, folder, lines.append)
        checks += more
    card = results_card(results, fitted.classifier, metadata, checks)
    (folder / CARD_NAME).write_text(card, "utf-8")
    return model, [*lines, training_data_in_words(classifier), *checks]


def _with_backbone(
    asked: _Backbone,
    classifier: Classifier,
    study: Study | None,
    metadata: dict[str, Any],
    folder: Path,
    say: Say,
) -> tuple[Model, list[str]]:
    """Write the graph that takes photos, completing `metadata`, and say what its checks showed."""
    recipe = asked.made.recipe
    backbone = backbone_for(recipe, asked.made.checkpoint)
    exact = converted(backbone)
    if recipe.precision == "int8":  # it is served as it was measured
        network = to_int8(exact)
    else:
        network = onnx.load_from_string(exact)
        reorder_gelu(network.graph)
        network = with_int8_weights(network) if asked.int8 else network
    metadata.update(licence=backbone.licence, precision="int8" if asked.int8 else "float32")
    model = _save(compose(network, classifier.layer_, metadata), folder)
    inputs: Iterable[trials.Trial]
    if asked.photos:
        inputs, what = trials.photos(asked.photos, study, backbone.spec, say), "photos"
    else:
        images = generated_images(backbone.spec).items()
        inputs, what = itertools.starmap(trials.Trial, images), "generated images"
    reference = running(exact, backbone.name)
    return model, check_backbone(model, reference, classifier, recipe.precision, inputs, what)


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


def _recipe_metadata(recipe: Recipe) -> dict[str, Any]:
    return {
        "preprocessing": recipe.preprocessing,
        "model": public_recipe(recipe).model,
        "revision": recipe.revision,
        "weights_digest": recipe.weights_digest,
    }
