"""A stand-in for ONNX Runtime Web, so that a site can be tested with no download."""

from lastlayer.export import web

# It checks that the graph arrived whole, and calls every photo the first class.
_SCRIPT = """
export const env = { wasm: {} };
export class Tensor {}
const outputs = { probabilities: [0.9, 0.1], in_set: [1, 0], gate_score: [0], accepted: [1] };
const run = async () => Object.fromEntries(
  Object.entries({ ...outputs, automatic: [1] }).map(([name, data]) => [name, { data }]));
export const InferenceSession = { async create(graph) {
  if (graph.length !== SIZE) throw new Error("wasm says oops");
  return { run };
} };
"""


def stand_in(graph_size):
    return {web._SCRIPT: _SCRIPT.replace("SIZE", str(graph_size)).encode(), web._ENGINE: b"engine"}
