"""From what the user asked for to a model that is ready for its first step, or its next."""

import hashlib
import os
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from harken.corpus.fingerprints import SplitRecord
from harken.corpus.utterance import Utterance, total_seconds
from harken.errors import HarkenError
from harken.model.model import Model
from harken.pretrained.loading import open_model
from harken.recognizer.languages import language_code
from harken.recognizer.search_settings import settle_search
from harken.text.phones import PhoneVocabulary
from harken.text.word_lists import read_lexicon
from harken.training.adaptation import from_model
from harken.training.adapting_recipe import recipe_from
from harken.training.corpora import Corpora, read_corpora
from harken.training.fitting import check_size, find_frame_shortages, unpronounceable
from harken.training.out_folder import STATE, OutFolder, as_stored
from harken.training.presets import epochs_for, preset_recipe
from harken.training.recipe import HOUSEKEEPING
from harken.training.request import Request, checked_changes
from harken.training.scratch import from_scratch
from harken.training.source_record import read_source_record
from harken.training.start import Job, Start
from harken.training.state import State, read_state, settled, settled_by
from harken.training.team import Team

_ADAPTING_EPOCHS = 10
_LONGEST_OPENING_SECONDS = 15


class Beginning(NamedTuple):
    start: Start
    source: Model | None
    job: Job
    corpora: Corpora
    source_record: SplitRecord | None
    split_version: int
    state: State  # Empty unless the run resumes.
    download_seconds: float  # They are not training time.


def begin(request: Request, folder: OutFolder, team: Team, held: ExitStack) -> Beginning | None:
    """None if the folder holds this run, finished. The leader goes first, and the others take its choices."""
    mine: Beginning | None = None

    def go_first() -> State | None:
        nonlocal mine
        mine = _begin(request, folder, team, held)
        if mine is None:
            return None
        run = {"asked": folder.asked, "resumes": bool(mine.state), "split_version": mine.split_version}
        return settled(mine.start.model) | run

    def go_after() -> None:
        nonlocal mine
        if choices and not team.leads:
            mine = _begin(request, folder, team, held, choices)

    choices = team.lead(go_first)
    team.gather(go_after)
    return mine


def _begin(
    request: Request, folder: OutFolder, team: Team, held: ExitStack, leaders: State | None = None
) -> Beginning | None:
    changes, display, preset = checked_changes(request), request.reader.display, request.preset
    language = None if request.language is None else language_code(request.language)
    expect = folder.expect if leaders is None else partial(_expect_as_leader, leaders["asked"])
    options = {name: getattr(request, name) for name in ("preset", "language", "minutes", "epochs", "seed")}
    decisive = {name: value for name, value in changes.items() if name not in HOUSEKEEPING}
    expect(
        {f"--{name}": value for name, value in (options | {"language": language}).items()}
        | {"settings": decisive}
    )
    opening, source_name = time.monotonic(), os.fspath(request.start_from or "")
    source = None if request.start_from is None else open_model(source_name, display)
    opening_seconds = time.monotonic() - opening
    # A bad setting should not wait for a large corpus to be read.
    draft = (
        recipe_from(source.config, changes) if source else preset_recipe(preset or "small").changed(changes)
    )
    settle_search(draft, decode=changes.get("search.decode"))
    check_size(draft, source.vocabulary if source else None, team.device)

    source_record = read_source_record(Path(source_name)) if source else None
    split_version = folder.read_split_version() if leaders is None else leaders["split_version"]
    corpora = read_corpora(request.corpus, request.dev, request.reader, draft, source_record, split_version)
    utterances = corpora.train
    left_out = corpora.left_out
    phones = source.vocabulary if source and isinstance(source.vocabulary, PhoneVocabulary) else None
    if request.lexicon is not None:
        phones = PhoneVocabulary.of_lexicon(
            read_lexicon(Path(request.lexicon)), (each.text for each in utterances)
        )
    if phones is not None:
        left_out.add(unpronounceable(utterances, phones))
    expect(
        {
            "the starting model": source and _fingerprint(_some_weights(source)),
            "the lexicon": phones and _fingerprint([entry[:2] for entry in phones.lexicon]),
            "the corpus": corpora.fingerprint(),
        }
    )
    minutes, epochs, state_file = request.minutes, request.epochs, folder.path / STATE
    if minutes is None and epochs is None:
        epochs = get_default_epochs(utterances, is_fine_tuning=source is not None)

    if leaders is None:
        held.enter_context(folder.held())
        if folder.is_finished:
            folder.record(finished=True)
            return None
    elif leaders["resumes"] and not state_file.exists():
        raise HarkenError(
            f"{state_file} is not on this machine. To resume, every machine needs the --out folder."
        )
    resumes = state_file.exists() if leaders is None else leaders["resumes"]
    state = read_state(state_file) if resumes else {}
    job = Job(
        utterances,
        {"training.batches_per_step": team.size} | changes,
        language, minutes, epochs, request.seed, team, left_out, display, request.on_check,
        vocabulary=phones if request.lexicon else None,
        settled=settled_by(earlier, changes, phones, state_file) if (earlier := leaders or state) else None,
    )  # fmt: skip
    start = from_model(source, source_name, job) if source else from_scratch(preset, job)
    left_out.add(find_frame_shortages(start.recipe, start.model.vocabulary, corpora.dev))
    download_seconds = opening_seconds if opening_seconds > _LONGEST_OPENING_SECONDS else 0
    return Beginning(start, source, job, corpora, source_record, split_version, state, download_seconds)


def get_default_epochs(utterances: Sequence[Utterance], is_fine_tuning: bool) -> int:
    return _ADAPTING_EPOCHS if is_fine_tuning else epochs_for(total_seconds(utterances) / 3600)


def _expect_as_leader(leaders: Mapping[str, Any], asked: Mapping[str, Any]) -> None:
    for name, value in as_stored(asked).items():
        if leaders[name] != value:
            raise HarkenError(
                f"Its run differs from the first process's in {name}. Give every machine the same."
            )


def _some_weights(model: Model) -> list[list[float]]:
    return [each.flatten()[:8].tolist() for each in model.parameters()]


def _fingerprint(values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()
