"""A torch network as an ONNX graph that is the same, byte for byte, wherever it is made."""

import contextlib
import io
import logging
import warnings
from collections.abc import Iterator
from typing import Any

import onnx
import torch

from lastlayer.cache.errors import InputError
from lastlayer.serve_min.pixels import Preprocessing
from lastlayer.serve_min.runtime import OPSET


def to_onnx(network: torch.nn.Module, spec: Preprocessing) -> onnx.ModelProto:
    """Convert `network`, which maps `pixels` to `features`, with a dynamic batch."""
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass  # a second to import

    # With gradients, an attention bias gets a memory layout that the converter cannot follow.
    network.requires_grad_(False)
    try:
        with _quiet():
            program: Any = torch.onnx.export(
                network,
                (torch.zeros(2, 3, spec.height, spec.width),),  # a batch of one would be fixed
                dynamo=True,
                verbose=False,
                opset_version=OPSET,
                input_names=["pixels"],
                output_names=["features"],
                dynamic_shapes=({0: "batch"},),
            )
    except RuntimeError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise InputError(f"this backbone cannot be converted to ONNX: {cause}") from error
    ClearMetadataAndDocStringPass()(program.model)  # stack traces, with this machine's paths
    graph: onnx.ModelProto = program.model_proto
    del graph.graph.value_info[:]
    for value in (*graph.graph.input, *graph.graph.output, *graph.graph.initializer):
        del value.metadata_props[:]
    graph.ir_version = onnx.helper.find_min_ir_version_for(graph.opset_import)
    return graph


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The exporter's remarks are for torch's developers; callers compare real outputs."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)
