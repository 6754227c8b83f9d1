"""The files around the graph, and putting them in place without harming what is there."""

import shutil
import sys
from importlib import metadata
from pathlib import Path

import lastlayer.serve_min
from lastlayer.cache.errors import InputError
from lastlayer.serve_min.model import GRAPH_NAME
from lastlayer.study.fit.fitted import Fitted
from lastlayer.study.fit.memo import Memo
from lastlayer.study.measure.confidence import calibration_variants
from lastlayer.study.measure.headline import headline_rates
from lastlayer.study.report.summary import TITLES, served_in_words, served_warnings
from lastlayer.study.report.words import in_words

_NAMES = ("serve_min", "requirements.txt", "Dockerfile", "MODEL_CARD.md", GRAPH_NAME)
_REQUIREMENTS = ("numpy", "onnxruntime", "pillow", "pillow-heif")
_DOCKERFILE = """\
FROM python:{python}-slim
WORKDIR /app
COPY requirements.txt .
RUN pip install --no-cache-dir --no-compile -r requirements.txt
COPY serve_min serve_min
COPY model.onnx .
USER 65534:65534
EXPOSE 8000
CMD ["python", "-m", "serve_min", "serve", ".", "--host", "0.0.0.0"]
"""


def check_destination(out: Path) -> None:
    """Only an earlier export may be replaced."""
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file; --out names a folder")
    taken = [name for name in _NAMES if (out / name).exists()]
    if taken and not {"MODEL_CARD.md", "serve_min"} <= set(taken):
        raise InputError(f"{out} is not an earlier export, and its {taken[0]} would be replaced")


def write_companions(folder: Path, fitted: Fitted, verification: str) -> None:
    (folder / "serve_min").mkdir()
    for source in Path(lastlayer.serve_min.__file__).parent.iterdir():
        if source.suffix in (".py", ".html"):
            shutil.copyfile(source, folder / "serve_min" / source.name)
    pins = "".join(f"{name}=={metadata.version(name)}\n" for name in _REQUIREMENTS)
    (folder / "requirements.txt").write_text(pins)
    (folder / "Dockerfile").write_text(_DOCKERFILE.format(python="{}.{}".format(*sys.version_info)))
    (folder / "MODEL_CARD.md").write_text(_card(fitted, verification), encoding="utf-8")


def move_into_place(draft: Path, out: Path) -> None:
    """The graph goes last, in one rename, so a folder never holds half a model."""
    out.mkdir(parents=True, exist_ok=True)
    if (out / "serve_min").exists():
        (out / "serve_min").replace(draft / "replaced")
    for name in _NAMES:
        (draft / name).replace(out / name)


def _card(fitted: Fitted, verification: str) -> str:
    study, design, recipe = fitted.study, fitted.design, fitted.study.cache.provenance.recipe
    rates = headline_rates(fitted, calibration_variants(fitted, Memo()))
    figures = [f"| {TITLES[name]} | {in_words(one)} |" for name, one in rates.items() if one]
    credit = " ".join(study.settings.credit.split())
    return "\n".join(
        [
            "# Model card\n",
            f"A classifier of {len(design.classes)} classes "
            f"that refuses what looks like none of them. {served_in_words(fitted)}\n",
            "```sh\npip install -r requirements.txt\npython -m serve_min serve .\n```\n",
            "## Measured\n",
            "On rows that fitted nothing they measure, with 95% intervals. These figures describe "
            "photos like those rows, and promise nothing about others.\n",
            "| Figure | Value |\n|---|---|",
            *figures,
            *(f"\nWarning: {warning}" for warning in served_warnings(fitted)),
            f"\n## Verified\n\n{verification}\n",
            "## Made from\n",
            f"    backbone        {recipe.model}",
            f"    weights digest  {recipe.weights_digest or 'unknown'}",
            f"    cached in       {recipe.precision}",
            f"    home source     {study.decisions.home}",
            f"    credit          {credit}" if credit else "",
            "\n## Classes\n",
            # Indented, so that a name stays text.
            *(f"    {' '.join(name.split())}" for name in design.classes),
            "",
        ]
    )
