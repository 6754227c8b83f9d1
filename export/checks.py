"""Which checks a graph must pass. Each returns what it showed, in words."""

from collections.abc import Iterable

from lastlayer.analysis.classifier import Classifier
from lastlayer.analysis.core.arrays import Floats
from lastlayer.analysis.last_layer import LastLayer
from lastlayer.cache.errors import InputError
from lastlayer.extract.conversion import Features
from lastlayer.serve_min.model import Model
from lastlayer.serve_min.threads import in_parallel, usable_cpus

from .comparison import Comparison, Result
from .trials import INT8_MIN_PHOTOS, Trial

_LOGIT_TOLERANCE = 1e-3
# Cached rows may be float16, or from another machine's decoder and arithmetic.
_CACHED_LOGIT_TOLERANCE = 5e-2


def check_last_layer(model: Model, layer: LastLayer, features: Floats, what: str) -> str:
    """Hold a graph that takes features against `layer`."""
    trial = Trial(f"one of the {what}", features)
    found = Comparison(layer, [(trial, model.run(features), features)])
    found.check_equal(_LOGIT_TOLERANCE, found.expected.gate_score)
    return f"The last layer matches the analysis on {len(features):,} {what}: {found}."


def check_backbone(
    model: Model,
    backbone: Features,
    classifier: Classifier,
    cached_in: str,
    trials: Iterable[Trial],
    what: str,
) -> list[str]:
    """Hold a graph against the float32 backbone, and against the rows that the cache holds."""
    served_in, layer = model.metadata["precision"], classifier.layer_
    scores = classifier.held_out_.gate_score

    def run(trial: Trial) -> Result:
        """A cached row that the graph reproduces saves running the backbone a second time."""
        outputs = model.run(trial.batch)
        if trial.cached is not None:
            result = trial, outputs, trial.cached
            # Well inside the tolerance, so that rounding cannot fail the check below.
            off = Comparison(layer, [result]).difference(_LOGIT_TOLERANCE / 10, scores)
            if served_in == "int8" or not off:
                return result
        return trial, outputs, backbone(trial.batch)

    if not (results := list(in_parallel(run, trials, usable_cpus(), ahead=2 * usable_cpus()))):
        raise InputError("none of the photos to verify on could be read")
    found = Comparison(layer, results)
    said = f"The {served_in} graph matches the analysis on {len(results):,} {what}"
    lines = [f"{said}: {found}."]
    if served_in == "int8":
        if len(found.same_answers) < INT8_MIN_PHOTOS:
            raise InputError(
                f"int8 must be verified on at least {INT8_MIN_PHOTOS} photos that the gate "
                f"accepts ({found}); nothing was written, so add --photos FOLDER"
            )
        found.check_alike("int8", "export without --int8")
        return lines
    found.check_equal(_LOGIT_TOLERANCE, scores)
    cached = [(one, outputs, one.cached) for one, outputs, _ in results if one.cached is not None]
    if cached:
        found = Comparison(layer, cached)
        if cached_in == "float32":
            found.check_equal(_CACHED_LOGIT_TOLERANCE, scores)
        else:
            found.check_alike(cached_in, "extract again in float32")
        lines += [f"Against the cache's own {cached_in} rows for {len(cached):,} of them: {found}."]
    elif cached_in != "float32":
        raise InputError(
            f"the cache was extracted in {cached_in} and the graph runs in float32, so the two "
            "must be compared, but none of the cache's photos was found: add --photos FOLDER"
        )
    return lines
