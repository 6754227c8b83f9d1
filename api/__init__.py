"""A classifier on a frozen backbone's features that says how sure it is and refuses the unknown."""

import importlib
from typing import TYPE_CHECKING

_MODULES = {
    "Classifier": "analysis.classifier",
    "Embedder": "embedder",
    "LastLayer": "analysis.last_layer",
    "Model": "serve_min.model",
    "export_model": "export",
}
__all__ = ["Classifier", "Embedder", "LastLayer", "Model", "export_model"]

if TYPE_CHECKING:
    from .analysis.classifier import Classifier
    from .analysis.last_layer import LastLayer
    from .embedder import Embedder
    from .export import export_model
    from .serve_min.model import Model
else:

    def __getattr__(name: str) -> object:
        """Import on first use, so that each name loads only its own libraries."""
        if name not in _MODULES:
            raise AttributeError(f"module 'lastlayer' has no attribute {name!r}")
        return getattr(importlib.import_module(f"lastlayer.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return [*globals(), *__all__]
