"""Every command line that a report shows, made from the run's own settings."""

import shlex

from ..rows.study import Study


def command(*words: object) -> str:
    return shlex.join(["lastlayer", *(str(word) for word in words if word != "")])


def export_command(study: Study, accept: float | None, max_error: float | None) -> str:
    """With both options, since the report's own may have come from its command line."""
    options = {"--accept": accept, "--max-error": max_error}
    given = [word for pair in options.items() if pair[1] is not None for word in pair]
    return command("export", study.file_name, *given, "--out", "model")


def served_accept(study: Study) -> float | None:
    return study.settings.gate.accept if study.settings.gate.max_outside is None else None


def backbone_commands(study: Study, model: str) -> tuple[str, ...]:
    cache = study.cache
    sources = ["PHOTOS"]
    if cache.provenance.recipe.from_photos:
        sources = []
        for source in sorted(cache.sources, key=lambda source: source.outside):
            name = f"{source.name}.csv" if source.layout == "csv" else source.name
            sources += ["--outside", name] if source.outside else [name]
        sources += cache.provenance.read_with
    if study.file_name.casefold().endswith(".toml"):
        sources += ["--study", study.file_name]
    if cache.provenance.sample:
        sources += ["--sample", str(cache.provenance.sample)]
    return (
        command("extract", *sources, "--model", model, "--out", f"{model}.h5"),
        command("compare", study.file_name or "STUDY", f"{model}.h5"),
    )


def how_to_correct(study: Study) -> str:
    if study.settings.corrections is not None:
        return "Put it in place of your corrections file, and run the report again."
    if study.file_name.casefold().endswith(".toml"):
        return (
            f'Put it beside {study.file_name}, add corrections = "fixes.csv" as the first line '
            "there, and run the report again."
        )
    cache = study.file_name or "CACHE"
    return (
        f'Put it beside the cache, with a study.toml of the two lines cache = "{cache}" and '
        'corrections = "fixes.csv", and run: lastlayer report study.toml'
    )
