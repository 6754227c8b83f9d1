"""The files beside the graph, with which an exported folder runs alone."""

import shutil
import sys
from importlib import metadata
from pathlib import Path

import lastlayer.serve_min
from lastlayer.extract.conversion import RUNTIME_VERSION

_REQUIREMENTS = ("numpy", "pillow", "pillow-heif")
_DOCKERFILE = """\
FROM python:{python}-slim
ENV ORT_DISABLE_TELEMETRY=1
WORKDIR /app
COPY --chown=65534:65534 requirements.txt .
RUN pip install --no-cache-dir --no-compile -r requirements.txt
COPY --chown=65534:65534 serve_min serve_min
COPY --chown=65534:65534 model.onnx .
USER 65534:65534
EXPOSE 8000
CMD ["python", "-m", "serve_min", "serve", ".", "--host", "0.0.0.0"]
"""
_NOTICE = """\
serve_min is part of lastlayer, under the MIT licence. The backbone's weights keep their own terms.

requirements.txt and the Dockerfile install pillow-heif, which reads HEIC photos. Its wheels bundle
x265 (GPL-2.0) with libheif and libde265 (LGPL-3.0), and are distributed under GPL-2.0 as a whole.
If you pass on an image or environment that holds them, those terms apply to you.
"""


def write_companions(folder: Path) -> None:
    package = Path(lastlayer.serve_min.__file__).parent
    for source in (*package.glob("*.py"), *package.glob("page/*")):
        copy = folder / "serve_min" / source.relative_to(package)
        copy.parent.mkdir(exist_ok=True)
        shutil.copyfile(source, copy)
    pins = "".join(f"{name}=={metadata.version(name)}\n" for name in _REQUIREMENTS)
    pins += f"onnxruntime=={RUNTIME_VERSION}\n"
    (folder / "requirements.txt").write_text(pins)
    (folder / "Dockerfile").write_text(_DOCKERFILE.format(python="{}.{}".format(*sys.version_info)))
    (folder / "NOTICE.txt").write_text(_NOTICE)
