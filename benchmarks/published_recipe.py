"""A server on the published recipe: float ONNX, scaled decoding, a NumPy Mahalanobis gate.

It runs on http.server without Nagle's delay, so that the recipes differ and not the frameworks.
"""

import io
import json
import tempfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from PIL import Image
from scipy.special import softmax
from threadpoolctl import threadpool_limits

from lastlayer.analysis import fit_mahalanobis
from lastlayer.extract.backbones import backbone_of
from lastlayer.serve_min import pixels
from lastlayer.study import open_study
from lastlayer.study.fit.heads import own_head
from lastlayer.study.rows.design import Role


def main() -> None:
    study = open_study()
    backbone = backbone_of(study.cache)
    head = own_head(study.examples).linear.whole
    train = study.design.rows(Role.TRAIN)
    gate = fit_mahalanobis(study.examples.features[:][train], study.design.labels[train])
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(backbone.to_onnx(), path := Path(folder, "float.onnx"))
        session = onnxruntime.InferenceSession(path)

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self) -> None:
            image = Image.open(io.BytesIO(self.rfile.read(int(self.headers["Content-Length"]))))
            image.draft("RGB", backbone.spec.resize_to)
            batch = pixels.normalise(
                pixels.crop(image.convert("RGB"), backbone.spec)[None], backbone.spec
            )
            features = session.run(None, {"pixels": batch})[0]
            p = softmax(head.apply(features)[0] / 0.757)
            distance = gate.score(features)[0]
            top = [
                {"label": study.design.classes[n], "probability": float(p[n])}
                for n in np.argsort(-p)[:5]
            ]
            body = json.dumps({"top": top, "distance": float(distance)}).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    threadpool_limits(1, "blas")  # or NumPy's idle threads would slow this server's next request
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    print(f"http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()


if __name__ == "__main__":
    main()
