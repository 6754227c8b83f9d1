"""The only import of ONNX Runtime: telemetry off, and thread counts that follow the CPU limit."""

import importlib
import os
from pathlib import Path
from types import ModuleType

import onnxruntime

from .threads import usable_cpus

OPSET = 18  # of every graph: a converted backbone and the nodes added to it must agree


def open_session(graph: bytes | Path, threads: int | None = None) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    # With the whole machine to itself, 0 lets ONNX Runtime pin one thread to each physical core.
    limit = usable_cpus()
    options.intra_op_num_threads = threads or (0 if 1 < limit == os.cpu_count() else limit)
    options.inter_op_num_threads = 1
    options.log_severity_level = 3
    # Idle workers that keep spinning take the CPU from the next photo's decoding.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


def quantization() -> ModuleType:
    """`onnxruntime.quantization`, which needs the `onnx` package that a server goes without."""
    return importlib.import_module("onnxruntime.quantization")
