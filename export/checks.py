"""Which checks a graph must pass, and what they showed."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from lastlayer.analysis.arrays import Floats, Ints, take
from lastlayer.analysis.last_layer import LastLayer
from lastlayer.cache.errors import InputError
from lastlayer.serve_min.model import Model
from lastlayer.serve_min.runtime import open_session
from lastlayer.serve_min.threads import in_parallel, usable_cpus
from lastlayer.study import Study
from lastlayer.study.rows.split import Role

from . import verify
from .trials import Trial
from .verify import Pairing

if TYPE_CHECKING:
    from lastlayer.extract.backbones import Backbone


def check_last_layer(
    graph: bytes, layer: LastLayer, score_spread: float, features: Floats, what: str
) -> str:
    """Hold a `graph` that takes features against `layer`, and say how it went."""
    session = open_session(graph)
    keys = [output.name for output in session.get_outputs()]
    outputs = dict(zip(keys, session.run(None, {"features": features}), strict=True))
    names = [f"one of the {what}"] * len(features)
    answers = verify.as_answers(layer, [outputs]), layer.answer(features)
    pair = Pairing(names, np.full(len(features), -1), *answers)
    verify.check_equal(pair, layer, score_spread, verify.LOGIT_TOLERANCE)
    return (
        f"The last layer was held against the analysis on {len(names):,} {what}: {pair.in_words()}."
    )


@dataclass(frozen=True)
class Checks:
    """For a graph that takes photos. `score_spread` is the scale of the gate's scores."""

    study: Study
    layer: LastLayer
    score_spread: float

    def run(
        self, model: Model, backbone: "Backbone", trials: Iterable[Trial], what: str, int8: bool
    ) -> list[str]:
        """Against the backbone in float32, and against the cache's rows for those that it holds."""
        cpus, cached_in = usable_cpus(), self.study.cache.provenance.recipe.precision

        def run(trial: Trial) -> tuple[str, int, dict[str, Any], Floats]:
            known = int8 and trial.row >= 0
            features = self._cached([trial.row]) if known else backbone.features(trial.batch)
            return trial.name, trial.row, model.run(trial.batch), features

        if not (done := list(in_parallel(run, trials, cpus, 2 * cpus))):
            raise InputError("none of the photos to verify on could be read")
        names, rows, outputs, features = map(list, zip(*done, strict=True))
        pair = self._pair(names, np.array(rows), outputs, np.concatenate(features))
        if int8 and len(pair.same_answers) < verify.INT8_MIN_PHOTOS:
            raise InputError(
                f"int8 must be verified on at least {verify.INT8_MIN_PHOTOS} photos that the gate "
                f"accepts ({pair.in_words()}); nothing was written, so add --photos FOLDER"
            )
        said = f"graph was held against the analysis on {len(names):,} {what}: {pair.in_words()}."
        if int8:
            verify.check_alike(pair, "int8", "export without --int8")
            return [f"The int8 {said}"]
        verify.check_equal(pair, self.layer, self.score_spread, verify.LOGIT_TOLERANCE)
        if not (held := [one for one in done if one[1] >= 0]):
            if cached_in == "float32":
                return [f"The float32 {said}"]
            raise InputError(
                f"the cache was extracted in {cached_in} and the graph runs in float32, so the two "
                "must be compared, but none of the cache's photos was found: add --photos FOLDER"
            )
        names, rows, outputs, _ = map(list, zip(*held, strict=True))
        pair = self._pair(names, np.array(rows), outputs, self._cached(rows))
        if cached_in == "float32":
            verify.check_equal(pair, self.layer, self.score_spread, verify.CACHED_LOGIT_TOLERANCE)
        else:
            verify.check_alike(pair, cached_in, "extract again in float32")
        against = f"Against the cache's own {cached_in} rows for {len(held):,} of them"
        return [f"The float32 {said}", f"{against}: {pair.in_words()}."]

    def _cached(self, rows: list[int]) -> Floats:
        return take(self.study.features, np.array(rows))

    def _pair(self, names: list[str], rows: Ints, outputs: list[Any], features: Floats) -> Pairing:
        split = self.study.split
        reported = split.has(Role.TEST, Role.SHIFTED) & ~self.study.data.train
        labels = np.where((rows >= 0) & reported[rows], split.labels[rows], -1)
        graph = verify.as_answers(self.layer, outputs)
        return Pairing(names, labels, graph, self.layer.answer(features))
