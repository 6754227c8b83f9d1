"""The peers of `serve` and `predict`, on the backbone and head of an exported model.

    python benchmarks/published_recipe.py GRAPH           a server
    python benchmarks/published_recipe.py GRAPH PHOTOS    a plain ONNX Runtime loop

The server follows the published recipe: float ONNX, scaled decoding and a NumPy Mahalanobis gate.
It runs on http.server without Nagle's delay, so that the recipes differ and not the frameworks.
"""

import io
import json
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
from PIL import Image
from threadpoolctl import threadpool_limits

from lastlayer.serve_min import pixels
from lastlayer.serve_min.runtime import onnxruntime  # with its telemetry off


def cut_graph(exported: Path, out: Path) -> Path:
    """Save the backbone and the head, without the gate and the rest of the last layer."""
    import onnx.utils

    whole = onnx.load(exported / "model.onnx")
    features = onnx.helper.make_tensor_value_info("features", onnx.TensorProto.FLOAT, None)
    whole.graph.value_info.append(features)
    cut = onnx.utils.Extractor(whole).extract_model(["pixels"], ["features", "logits"])
    cut.metadata_props.extend(whole.metadata_props)
    onnx.save(cut, out)
    return out


class Recipe:
    def __init__(self, graph: Path) -> None:
        self.session = onnxruntime.InferenceSession(graph)
        metadata = json.loads(self.session.get_modelmeta().custom_metadata_map["lastlayer"])
        self.classes = metadata["classes"]
        self.spec = pixels.Preprocessing.from_json(metadata["preprocessing"])

    def run(self, photo: bytes) -> list[np.ndarray]:
        image = Image.open(io.BytesIO(photo))
        image.draft("RGB", self.spec.resize_to)
        crop = pixels.crop(image.convert("RGB"), self.spec)
        return self.session.run(None, {"pixels": pixels.normalise(crop[None], self.spec)})


def loop(recipe: Recipe, folder: Path) -> None:
    start = time.perf_counter()
    labels = [
        recipe.classes[recipe.run(photo.read_bytes())[1].argmax()]
        for photo in sorted(folder.iterdir())
    ]
    print(json.dumps({"labels": labels, "seconds": time.perf_counter() - start}))


def serve(recipe: Recipe) -> None:
    blank = io.BytesIO()
    Image.new("RGB", (8, 8)).save(blank, "JPEG")
    width = recipe.run(blank.getvalue())[0].size
    # Only the gate's cost is compared, and that depends on its shapes alone.
    whitening, means = np.eye(width), np.zeros((len(recipe.classes), width))

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self) -> None:
            features, (logits,) = recipe.run(self.rfile.read(int(self.headers["Content-Length"])))
            odds = np.exp(logits - logits.max())
            distance = np.linalg.norm(features @ whitening - means, axis=1).min()
            top = [
                {"label": recipe.classes[n], "probability": float(odds[n] / odds.sum())}
                for n in np.argsort(-odds)[:5]
            ]
            body = json.dumps({"top": top, "distance": float(distance)}).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    threadpool_limits(1, "blas")  # or NumPy's idle threads would slow this server's next request
    ThreadingHTTPServer.request_queue_size = 64
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    print(f"http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()


if __name__ == "__main__":
    if sys.argv[2:]:
        loop(Recipe(Path(sys.argv[1])), Path(sys.argv[2]))
    else:
        serve(Recipe(Path(sys.argv[1])))
