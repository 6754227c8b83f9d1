"""The labels, settings and folds that all backbones get, whatever order they are given in."""

from dataclasses import replace
from typing import NamedTuple

from ..results.words import counted, joined
from ..rows.joining import Joined
from ..rows.study import Study, open_study
from ..settings import Settings


class Reference(NamedTuple):
    """The `study` of the backbone `base`, and a sentence on where its labels came from."""

    base: Joined
    study: Study
    in_words: str


def choose_reference(bases: list[Joined], studies: dict[str, Study]) -> Reference:
    """The backbone on whose cache a person has labelled most, with the settings of a study file.

    studies: by file, those that have one.
    """
    bases = sorted(bases, key=neutral_order)
    labelled = {file: len(study.notes.standings) for file, study in studies.items()}
    with_settings = [one.name for one in bases if _has_settings(studies.get(one.name))]

    def weight(one: Joined) -> tuple[int, bool, int]:
        return labelled.get(one.name, 0), one.name in with_settings, len(one.cache.rows)

    base = max(bases, key=weight)
    study, settings_from = studies.get(base.name), base.name
    if with_settings and base.name not in with_settings:
        settings_from, own = with_settings[0], study.settings if study else Settings()
        settings = replace(
            studies[settings_from].settings, corrections=own.corrections, labels=own.labels
        )
        study = open_study(base.cache, replace(settings, augment=()))
    study = study or open_study(base.cache)

    text = f"All get the labels that came with {base.name}"
    if count := labelled.get(base.name):
        named = filter(None, [study.settings.labels, study.settings.corrections])
        files = joined([file.name for file in named if file.is_file()])
        text += f", and what you said of {counted(count)} in {files}"
    text += f". The settings are those of {settings_from}." if with_settings else "."
    if unused := [one.name for one in bases if one is not base and labelled.get(one.name)]:
        text += f" Your labels for {joined(unused)} are not used."
    return Reference(base, study, text)


def _has_settings(study: Study | None) -> bool:
    if study is None:
        return False
    settings = replace(study.settings, title="", cache=None, corrections=None, labels=None)
    return settings != Settings()


def neutral_order(base: Joined) -> tuple[str, str, str]:
    """A key that sorts backbones alike, however the user has ordered them."""
    return repr(base.recipe), base.cache.rows["digest"].min(), base.name
