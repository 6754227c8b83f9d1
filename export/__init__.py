"""A fitted study and its backbone as one verified ONNX graph, in a folder that runs alone."""

from .run import Export, export_model

__all__ = ["Export", "export_model"]
