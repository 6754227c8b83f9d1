"""The parts of a scikit-learn pipeline that a graph can hold."""

from typing import Any, Protocol, runtime_checkable

from lastlayer.analysis.classifier import Classifier
from lastlayer.cache import Provenance
from lastlayer.cache.errors import InputError


class Pipeline(Protocol):
    @property
    def steps(self) -> list[tuple[str, Any]]: ...


@runtime_checkable
class _Embedder(Protocol):
    def provenance(self) -> Provenance: ...

    def get_feature_names_out(self) -> Any: ...


def unpack(given: object) -> tuple[Classifier, Provenance | None]:
    """The fitted classifier, and how its features are made from photos if an `Embedder` says."""
    steps = _steps(given)
    if not steps or not isinstance(classifier := steps.pop(), Classifier):
        hint = "; give its best_estimator_" if hasattr(given, "best_estimator_") else ""
        raise InputError(
            "export_model takes a study, the path of a cache or study file, a fitted Classifier "
            f"or a pipeline that ends in one, not this {type(given).__name__}{hint}"
        )
    embedder = steps.pop(0) if steps and isinstance(steps[0], _Embedder) else None
    if steps:
        raise InputError(
            f"the graph cannot hold the pipeline's {type(steps[0]).__name__}: only an Embedder may "
            "come before the Classifier. Fit the pipeline without that step"
        )
    classifier.check_fitted()
    if embedder is None:
        return classifier, None
    if list(getattr(classifier, "feature_names_in_", ())) != list(embedder.get_feature_names_out()):
        raise InputError(
            "the Classifier was not fitted on this Embedder's output: fit the pipeline"
        )
    return classifier, embedder.provenance()


def _steps(given: object) -> list[Any]:
    """Nested pipelines are flattened, and steps that do nothing are left out."""
    if hasattr(given, "steps"):
        return [inner for _, step in given.steps for inner in _steps(step)]
    is_skipped = given is None or (isinstance(given, str) and given == "passthrough")
    return [] if is_skipped else [given]
