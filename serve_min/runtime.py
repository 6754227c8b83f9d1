"""The only import of ONNX Runtime: telemetry off, and thread counts that follow the CPU limit."""

import importlib
import os
import queue
import threading
from pathlib import Path
from types import ModuleType
from typing import Any

import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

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


class SharedSession:
    """A session for several threads: a lone run gets every core, and overlapping runs share them.

    A run uses its caller's thread and the session's pool, so two callers would make one thread too
    many. The second run goes on a thread of the pool. Another session would double the weights.
    """

    def __init__(self, session: onnxruntime.InferenceSession) -> None:
        self._session, self._first_run = session, threading.Lock()

    def run(self, outputs: list[str], inputs: dict[str, Any]) -> Any:
        if self._first_run.acquire(blocking=False):
            try:
                return self._session.run(outputs, inputs)
            finally:
                self._first_run.release()
        done = queue.SimpleQueue[tuple[Any, None, str]]()
        try:
            self._session.run_async(outputs, inputs, lambda *result: done.put(result), None)
        except InvalidArgument:  # with one physical core there is no pool
            return self._session.run(outputs, inputs)
        values, _, error = done.get()
        if error:
            raise RuntimeError(error)
        return values


def quantization() -> ModuleType:
    """`onnxruntime.quantization`, which needs the `onnx` package that a server goes without."""
    return importlib.import_module("onnxruntime.quantization")
