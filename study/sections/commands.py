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

from ..rows.split import Role
from ..rows.study import Study, default_corrections
from ..settings import Settings, read_settings


def shown_path(path: Path) -> str:
    """Relative if it lies in the working folder, and with `~` for the user's home folder."""
    if (whole := Path(os.path.normpath(path.absolute()))).is_relative_to(Path.cwd()):
        path = whole.relative_to(Path.cwd())
    return listed_path(path.as_posix(), Path.cwd())


def _command(*words: str | Path) -> str:
    def quoted(word: str | Path) -> str:
        if isinstance(word, str):
            return shlex.quote(word)
        if (text := shown_path(word)).startswith("~/"):
            return f"~/{shlex.quote(text[2:])}"  # a quoted ~ would not be expanded
        return shlex.quote(f"./{text}" if text.startswith("-") else text)

    return " ".join(["lastlayer", *map(quoted, words)])


def _study_arguments(study: Study, wanted: Settings, with_bins: bool) -> list[str | Path] | None:
    """The file and the options that give the `wanted` settings, if any do."""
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
    if with_bins and confidence.bins != written.confidence.bins:
        words += ["--bins", str(confidence.bins)]
    corrections = written.corrections
    if corrections is None and default_corrections(study.path).is_file():
        corrections = default_corrections(study.path)
    given = replace(written, gate=gate, confidence=confidence, corrections=corrections)
    return words if given == wanted else None


def _is_toml(path: Path) -> bool:
    return path.suffix.casefold() == ".toml"


def export_command(study: Study, settings: Settings) -> str:
    words = _study_arguments(study, settings, with_bins=False)
    return "" if words is None else _command("export", *words, "--out", "model")


def report_command(study: Study, out: Path) -> str:
    words = _study_arguments(study, study.settings, with_bins=True)
    return "" if words is None else _command("report", *words, "--out", out)


def label_command(study: Study) -> str:
    unlabelled = study.split.has(Role.UNLABELLED).any()
    return _command("label", study.path) if study.path and unlabelled else ""


def backbone_commands(study: Study, model: str) -> tuple[str, ...]:
    """Extract the same photos with another `model`, and compare the two."""
    provenance, out, path = study.cache.provenance, f"{model}.h5", study.path
    given = [(source.outside, found) for source in study.cache.sources if (found := _given(source))]
    # The cache has only the last part of the paths that these options named.
    lost_paths = {"--photo-folder", "--names"} & set(provenance.read_with)
    if path is None or len(given) < len(study.cache.sources) or lost_paths or Path(out).exists():
        return ()
    words: list[str | Path] = [found for outside, found in given if not outside]
    words += [word for outside, found in given if outside for word in ("--outside", found)]
    words += provenance.read_with
    if provenance.sample:
        words += ["--sample", str(provenance.sample)]
    if _is_toml(path):
        words += ["--study", path]
    extract = _command("extract", *words, "--model", model, "--out", out)
    return extract, _command("compare", path, out)


def _given(source: Source) -> Path | None:
    """The folder or table that extract was given, where the source's name still shows which."""
    if source.root is None:
        return None
    given = source.root / f"{source.name}.csv" if source.layout == "csv" else source.root
    return given if given.exists() and source.name in (given.name, given.stem) else None
