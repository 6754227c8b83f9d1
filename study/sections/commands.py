"""Every command line that a report shows, made from the run's own settings.

They are for the folder in which the report was run. Where no command would do what the page says,
as for a cache in memory, there is none.
"""

from dataclasses import replace
from pathlib import Path

from lastlayer.cache import EXAMPLE_STUDY, Source

from ..results import ExportCommand
from ..rows.label_files import with_label_files
from ..rows.study import Study
from ..settings import Settings, read_settings
from ..shell import command_line

ACCEPT, MAX_ERROR = "threshold", "max-error"  # the keys of the two sliders


def _command(*words: str | Path) -> str:
    return command_line("lastlayer", *words)


def export_command(study: Study, wanted: Settings) -> ExportCommand | None:
    """With the options that turn the study's file into the `wanted` settings, if any do."""
    if (path := study.path) is None:
        return None
    written = read_settings(path) if _is_toml(path) else Settings(title=wanted.title)
    gate, confidence = written.gate, replace(written.confidence, bins=wanted.confidence.bins)
    options = dict.fromkeys([ACCEPT, MAX_ERROR], "")
    if wanted.gate != gate:
        gate = replace(gate, accept=wanted.gate.accept, max_outside=None)
        options[ACCEPT] = f"--accept {gate.accept}"
    if wanted.confidence != confidence:
        confidence = replace(confidence, max_error=wanted.confidence.max_error)
        options[MAX_ERROR] = f"--max-error {confidence.max_error or 'none'}"
    if with_label_files(path, replace(written, gate=gate, confidence=confidence)) != wanted:
        return None
    file = [] if path == EXAMPLE_STUDY else [path]
    return ExportCommand(_command("export", *file, "--out", "model"), options)


def export_option(study: Study, wanted: Settings, slider: str) -> str:
    command = export_command(study, wanted)
    return command.options[slider] if command else ""


def _is_toml(path: Path) -> bool:
    return path.suffix.casefold() == ".toml"


def label_command(study: Study) -> str:
    """The bundled example has no photos to label."""
    return _command("label", study.path) if study.path and study.path != EXAMPLE_STUDY else ""


def backbone_commands(study: Study, out: str, *options: str) -> tuple[str, ...]:
    """Extract the same photos into `out` with other `options`, and compare the two."""
    provenance, path = study.cache.provenance, study.path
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
    extract = _command("extract", *words, *options, "--out", out)
    return extract, _command("compare", path, out)


def _given(source: Source) -> Path | None:
    """The folder or table that extract was given, where the source's name still shows which."""
    if source.root is None:
        return None
    given = source.root / f"{source.name}.csv" if source.layout == "csv" else source.root
    return given if given.exists() and source.name in (given.name, given.stem) else None
