"""Every command line that a report shows, made from the run's own settings.

They are for the folder in which the report was run. Where no command would do what the page says,
as for a cache in memory, there is none.
"""

import os
import shlex
from dataclasses import replace
from pathlib import Path

from lastlayer.cache import EXAMPLE_STUDY, Source
from lastlayer.cache.paths import listed_path

from ..rows.study import Study, default_corrections
from ..settings import Settings, read_settings


def shown_path(path: Path) -> str:
    """As it was given, but with `~` for the user's home folder."""
    return listed_path(path.as_posix(), Path.cwd())


def _command(*words: str | Path) -> str:
    def quoted(word: str | Path) -> str:
        if isinstance(word, str):
            return shlex.quote(word)
        if (text := shown_path(word)).startswith("~/"):
            return f"~/{shlex.quote(text[2:])}"  # a quoted ~ would not be expanded
        return shlex.quote(f"./{text}" if text.startswith("-") else text)

    return " ".join(["lastlayer", *map(quoted, words)])


def _study_arguments(study: Study, wanted: Settings) -> list[str | Path] | None:
    """The file and the options that give the `wanted` settings, apart from `bins`."""
    if study.path is None:
        return None
    words: list[str | Path] = [] if study.path == EXAMPLE_STUDY else [study.path]
    written = read_settings(study.path) if _is_toml(study.path) else Settings(title=wanted.title)
    gate, confidence = written.gate, replace(written.confidence, bins=wanted.confidence.bins)
    if wanted.gate != gate:
        gate = replace(gate, accept=wanted.gate.accept, max_outside=None)
        words += ["--accept", str(gate.accept)]
    if wanted.confidence != confidence:
        confidence = replace(confidence, max_error=wanted.confidence.max_error)
        words += ["--max-error", str(confidence.max_error or "none")]
    corrections = written.corrections
    if corrections is None and default_corrections(study.path).is_file():
        corrections = default_corrections(study.path)
    given = replace(written, gate=gate, confidence=confidence, corrections=corrections)
    return words if given == wanted else None


def _is_toml(path: Path) -> bool:
    return path.suffix.casefold() == ".toml"


def export_command(study: Study, settings: Settings) -> str:
    words = _study_arguments(study, settings)
    return "" if words is None else _command("export", *words, "--out", "model")


def report_command(study: Study, out: Path) -> str:
    if (words := _study_arguments(study, study.settings)) is None or study.path is None:
        return ""
    written = read_settings(study.path) if _is_toml(study.path) else Settings()
    if (bins := study.settings.confidence.bins) != written.confidence.bins:
        words += ["--bins", str(bins)]
    return _command("report", *words, "--out", out)


def backbone_commands(study: Study, model: str) -> tuple[str, ...]:
    """Extract the same photos with another `model`, and compare the two."""
    provenance, out = study.cache.provenance, f"{model}.h5"
    sources = [(source, _as_given(source)) for source in study.cache.sources]
    if study.path in (None, EXAMPLE_STUDY) or not all(path.exists() for _, path in sources):
        return ()
    words: list[str | Path] = list(dict.fromkeys(path for one, path in sources if not one.outside))
    words += [word for one, path in sources if one.outside for word in ("--outside", path)]
    words += provenance.read_with
    if provenance.sample:
        words += ["--sample", str(provenance.sample)]
    if study.path and _is_toml(study.path):
        words += ["--study", study.path]
    extract = _command("extract", *words, "--model", model, "--out", out)
    return extract, _command("compare", study.path or "", out)


def _as_given(source: Source) -> Path:
    root = Path(os.path.relpath(source.root or source.name))
    return root / f"{source.name}.csv" if source.layout == "csv" else root
