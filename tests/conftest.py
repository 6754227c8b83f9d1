import shutil
import threading
from dataclasses import asdict
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from helpers import SPEC, TINY_MODEL, encoded, picture, save_checkpoint
from lastlayer.analysis import fit_mahalanobis, fit_probe
from lastlayer.analysis.calibration.temperature import Temperature
from lastlayer.analysis.last_layer import LastLayer
from lastlayer.analysis.policy.rule import Policy
from lastlayer.serve_min.model import Model
from lastlayer.serve_min.pixels import preprocess
from lastlayer.serve_min.server import Server


@pytest.fixture(scope="session", autouse=True)
def converted_backbones(tmp_path_factory):
    """Keeps the tests out of the user's cache folder."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LASTLAYER_HOME", str(tmp_path_factory.mktemp("lastlayer-home")))
        yield


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    pytest.importorskip("timm")
    return save_checkpoint(tmp_path_factory.mktemp("weights") / "tiny.safetensors")


@pytest.fixture(scope="session")
def tiny(checkpoint):
    """The arguments that make `extract` use a small random backbone."""
    return ["--model", TINY_MODEL, "--checkpoint", checkpoint, "--view", "size=32"]


@pytest.fixture(scope="session")
def colour_model(tmp_path_factory):
    """A graph made without torch: it tells red from green by mean colour, and refuses blue."""
    onnx = pytest.importorskip("onnx")
    from lastlayer.export.graph import compose

    backbone = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["" : 18]>
        pool (float[batch, 3, 32, 32] pixels) => (float[batch, 3] features)
        { pooled = GlobalAveragePool(pixels)  features = Flatten(pooled) }"""
    )
    photos = [encoded(picture(colour, seed)) for colour in ("red", "green") for seed in range(30)]
    features = np.concatenate([preprocess(photo, SPEC).mean(axis=(2, 3)) for photo in photos])
    labels = np.repeat([0, 1], 30)
    layer = LastLayer(
        np.arange(2),
        fit_probe(features, labels),
        Temperature(1.0),
        fit_mahalanobis(features, labels),
        Policy(8.0, np.zeros(2), np.full(2, 0.2), 0.0, np.ones(2)),
    )
    metadata = {
        "format": 2,
        "classes": ["<b>red</b>", "green"],
        "preprocessing": asdict(SPEC),
        "threshold": 8.0,
    }
    folder = tmp_path_factory.mktemp("colour-model")
    onnx.save(compose(backbone, layer, metadata), folder / "model.onnx")
    return folder


@pytest.fixture
def start_server(colour_model):
    servers = []

    def start(limits=None, origins=(), model=colour_model):
        server = Server(Model(model), "127.0.0.1", 0, limits, origins)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        servers.append(server)
        return server

    yield start
    for server in servers:
        server.stop()


@pytest.fixture
def static_host():
    """Gives a folder's address on a plain file server, and the paths that are then asked of it."""
    hosts = []

    def start(folder):
        asked = []

        class Handler(SimpleHTTPRequestHandler):
            def log_request(self, *_):
                asked.append(self.path)

        hosts.append(
            host := ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder))
        )
        threading.Thread(target=host.serve_forever, args=(0.02,), daemon=True).start()
        return f"http://127.0.0.1:{host.server_port}/", asked

    yield start
    for host in hosts:
        host.shutdown()
        host.server_close()


@pytest.fixture(scope="session")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs chromium on PATH")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """A phone-sized page that records its requests and fails on a script error."""
    page, errors = browser.new_page(viewport={"width": 390, "height": 800}), []
    page.requested = []
    page.set_default_timeout(60_000)
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: page.requested.append(request.url))
    yield page
    page.close()
    assert not errors
