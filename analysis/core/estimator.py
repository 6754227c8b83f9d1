"""What scikit-learn asks of a classifier. It is never imported here: only its callers need it."""

import copy
import inspect
import os
import sys
import warnings
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..errors import DataError
from .arrays import Floats, Ints, loaded

_FOR_PHOTOS = "For photos, put an Embedder first: make_pipeline(Embedder(), Classifier())"


def _from_sklearn(name: str, otherwise: type[Any]) -> Any:
    return getattr(sys.modules.get("sklearn.exceptions"), name, otherwise)


class Parameters:
    """The arguments of `__init__`, stored under the same names."""

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def set_params(self, **params: Any) -> Self:
        if strange := params.keys() - (known := self.get_params()).keys():
            raise DataError(f"unknown parameter {min(strange)!r}; there are {', '.join(known)}")
        vars(self).update(params)
        return self

    def __repr__(self) -> str:
        defaults = inspect.signature(type(self)).parameters
        shown = {name: " ".join(repr(value).split()) for name, value in self.get_params().items()}
        changed = [f"{k}={v}" for k, v in shown.items() if v != repr(defaults[k].default)]
        return f"{type(self).__name__}({', '.join(changed)})"


class Estimator(Parameters):
    n_features_in_: int
    _estimator_type = "classifier"  # scikit-learn before 1.6 reads this in place of the tags
    _groups_request: bool | str | None = True

    def get_metadata_routing(self) -> Any:
        """Asks for `groups` by default: without them the held-out answers could flatter."""
        request = sys.modules["sklearn.utils.metadata_routing"].MetadataRequest(type(self).__name__)
        request.fit.add_request(param="groups", alias=self._groups_request)
        request.score.add_request(param="sample_weight", alias=None)  # a pipeline always passes it
        return request

    def set_fit_request(self, *, groups: bool | str | None) -> Self:
        self._groups_request = groups
        return self

    def __sklearn_clone__(self) -> Self:
        unfitted = type(self)(**copy.deepcopy(self.get_params()))
        if "_groups_request" in vars(self):
            unfitted.set_fit_request(groups=self._groups_request)
        return unfitted

    def __sklearn_tags__(self) -> Any:
        tags = sys.modules["sklearn.utils"]
        labelled = tags.TargetTags(required=True)
        return tags.Tags("classifier", labelled, classifier_tags=tags.ClassifierTags())

    def check_fitted(self) -> None:
        if not hasattr(self, "n_features_in_"):
            error = _from_sklearn("NotFittedError", DataError)
            raise error(f"this {type(self).__name__} is not fitted yet: call fit first")

    def _remember_columns(self, X: ArrayLike) -> None:
        vars(self).pop("feature_names_in_", None)
        if (names := _column_names(X)) is not None:
            self.feature_names_in_ = names

    def _like_fitted(self, X: ArrayLike) -> Floats:
        self.check_fitted()
        features, names = as_features(X), _column_names(X)
        if features.shape[1] != self.n_features_in_:
            raise DataError(
                f"X has {features.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input"
            )
        if names is not None and (names != getattr(self, "feature_names_in_", names)).any():
            raise DataError("the columns of X differ in name or order from those given to fit")
        return features


def _column_names(X: ArrayLike) -> NDArray[np.object_] | None:
    names = list(getattr(X, "columns", [None]))
    return np.array(names, object) if all(isinstance(name, str) for name in names) else None


def count_middle_columns(X: ArrayLike) -> int:
    """How many of the last columns are named as middle layers, if any other comes before them."""
    names = _column_names(X)
    is_middle = [] if names is None else [name.startswith("middle") for name in names[::-1]]
    return is_middle.index(False) if False in is_middle else 0


def as_features(X: ArrayLike) -> Floats:
    """A finite float32 matrix, as the exported graph takes it."""
    if hasattr(X, "toarray"):
        raise DataError("sparse features are not supported: pass X.toarray()")
    try:
        array = np.asarray(X)
    except ValueError as error:  # as from images of several sizes
        raise DataError(f"the rows of X differ in shape. {_FOR_PHOTOS}") from error
    if array.dtype.kind == "c":
        raise DataError("Complex data not supported")
    is_one_column = array.size > 0 and array.shape[1:] in ((), (1,))
    if is_one_column and isinstance(array.flat[0], str | bytes | os.PathLike):
        raise DataError(f"X must hold features, not text or paths. {_FOR_PHOTOS}")
    if array.ndim > 2:
        raise DataError(f"X must have the shape (rows, features), not {array.shape}. {_FOR_PHOTOS}")
    if array.ndim != 2:
        raise DataError(
            f"X must have the shape (rows, features), not {array.shape}. Reshape your data, with "
            "X.reshape(1, -1) for a single row"
        )
    if not array.size:
        what = "feature(s)" if len(array) else "sample(s)"
        raise DataError(f"X has 0 {what} (shape={array.shape}) while a minimum of 1 is required.")
    if array.dtype == object and hasattr(X, "isna"):  # NumPy cannot convert pandas.NA
        array = np.where(X.isna(), np.nan, array)
    with np.errstate(over="ignore"):
        return loaded(array.astype(np.float32, copy=False))


def encode_labels(y: ArrayLike | None, rows: int) -> tuple[NDArray[Any], Ints]:
    """The sorted distinct labels, in their own type, and each row's place among them."""
    if y is None:
        raise DataError("fit requires y to be passed, but the target y is None")
    if (labels := np.asarray(y)).shape == (rows, 1):
        message = "A column-vector y was passed when a 1d array was expected"
        warnings.warn(message, _from_sklearn("DataConversionWarning", UserWarning), stacklevel=3)
        labels = labels.ravel()
    if labels.shape != (rows,):
        raise DataError(f"y should be a 1d array of {rows} labels, not of the shape {labels.shape}")
    if labels.dtype.kind in "OU" and _has_missing(y):
        raise DataError("Unknown label type: y has missing labels")
    if labels.dtype.kind in "fc" and not (np.isfinite(labels) & (labels == labels.round())).all():
        raise DataError("Unknown label type: y holds continuous values, NaN or infinity")
    try:
        return np.unique(labels, return_inverse=True)
    except TypeError as error:
        raise DataError("Unknown label type: y mixes types, or has missing labels") from error


def encode_groups(groups: ArrayLike, rows: int) -> Ints:
    """A number for each row's group."""
    if np.shape(groups) != (rows,):
        raise DataError(f"{rows} rows need as many groups, not the shape {np.shape(groups)}")
    if _has_missing(groups):
        raise DataError("groups has missing values: give each unrelated row a group of its own")
    return np.unique(np.asarray(groups).astype(str), return_inverse=True)[1]


def _has_missing(values: ArrayLike) -> bool:
    try:
        return any(one is None or one != one for one in np.asarray(values, object).flat)
    except TypeError:  # pandas.NA is neither equal to itself nor unequal
        return True
