"""One decoding pass over a batch of segments: language, search, word times and verification."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from harken.audio.voice_activity import detect_speech, has_clear_speech
from harken.corpus.batches import Padded
from harken.kernels.contention import adapt_spin_waiting
from harken.kernels.lanes import infer_each
from harken.model.config import SearchConfig
from harken.model.heads.attention import Decoder
from harken.model.model import Model
from harken.recognizer.aids import Aids
from harken.recognizer.coverage import MIN_HALVED_SECONDS, split_in_halves
from harken.recognizer.decoding import decode
from harken.recognizer.language_detection import choose_language, split_by_language
from harken.recognizer.segments import AudioSegment, SegmentResult, StepRange
from harken.recognizer.timing import find_marks, timed_words
from harken.recognizer.verification import depends_on_audio, is_confident, needs_verification
from harken.search.scorer import Hypothesis
from harken.transcript.transcript import Alternative

_NO_SPEECH_THRESHOLD = 0.6  # Whisper's own. Above it, a segment that needs verification is not searched.


class Split(NamedTuple):
    """The outcome for a segment that must be decoded in parts."""

    ranges: list[StepRange]


class SegmentDecoder:
    def __init__(self, model: Model, search: SearchConfig, aids: Aids) -> None:
        self.model = model
        self.search = search
        self._aids = aids
        self._has_no_speech_token = (
            "attention" in model.heads and model.attention.prompt.no_speech is not None
        )

    def decode_batch(self, segments: Sequence[AudioSegment], encoded: Padded) -> list[SegmentResult | Split]:
        """Return an outcome for each of `segments`, given their encoder output."""
        adapt_spin_waiting()
        outcomes, languages = self._read_first_token(segments, encoded)
        nbest_lists: dict[int, list[Hypothesis]] = {}
        for language in dict.fromkeys(languages.values()):
            rows = [row for row in languages if languages[row] == language]
            subset = encoded if len(rows) == len(segments) else encoded.only(rows)
            nbest_lists.update(zip(rows, self._run_search(subset, language), strict=True))

        def build_result(row: int) -> SegmentResult | Split:
            row_encoded = Padded(encoded.values[row : row + 1], encoded.lengths[row : row + 1])
            return self._build_result(segments[row], row_encoded, nbest_lists[row], languages[row])

        # Word times from attention take a decoder pass. Other times take too little to gain from threads.
        rows = list(languages)
        if self.model.heads.keys() == {"attention"}:
            outcomes.update(zip(rows, infer_each(build_result, rows, self.model.device), strict=True))
        else:
            outcomes.update({row: build_result(row) for row in rows})
        return [outcomes[row] for row in range(len(segments))]

    def _run_search(self, encoded: Padded, language: str | None) -> list[list[Hypothesis]]:
        """Return n-best lists, with the search's token times only where CTC cannot give them."""
        model = self.model
        search = self.search.model_copy(update={"language": language})
        if "ctc" not in model.heads:
            return decode(model, encoded, search, self._aids, timed=True)
        nbest_lists = decode(model, encoded, search, self._aids)
        for row, frame_count in enumerate(encoded.lengths.tolist()):
            if nbest_lists[row] and model.ctc.frames_needed(nbest_lists[row][0].labels) > frame_count:
                (nbest_lists[row],) = decode(model, encoded.only([row]), search, self._aids, timed=True)
        return nbest_lists

    def _read_first_token(
        self, segments: Sequence[AudioSegment], encoded: Padded
    ) -> tuple[dict[int, SegmentResult | Split], dict[int, str | None]]:
        """Return, by row, the outcomes that need no search, and the language of every other segment."""
        detects_language = self.search.language is None and self.model.detects_language
        checks_no_speech = [self._has_no_speech_token and needs_verification(segment) for segment in segments]
        if not detects_language and not any(checks_no_speech):
            return {}, dict.fromkeys(range(len(segments)), self.search.language)
        log_probs, no_speech_probs = (part.cpu() for part in self.model.attention.predict_language(encoded))
        range_lists = (
            split_by_language(self.model, segments, encoded, log_probs) if detects_language else None
        )
        outcomes: dict[int, SegmentResult | Split] = {}
        languages: dict[int, str | None] = {}
        for row, segment in enumerate(segments):
            if checks_no_speech[row] and no_speech_probs[row] > _NO_SPEECH_THRESHOLD:
                outcomes[row] = SegmentResult(segment.start, [], [], None)
            elif range_lists is None:
                languages[row] = self.search.language
            elif range_lists[row]:
                outcomes[row] = Split(range_lists[row])
            else:
                languages[row] = choose_language(self.model, segment, log_probs[row])
        return outcomes, languages

    def _build_result(
        self, segment: AudioSegment, encoded: Padded, nbest: list[Hypothesis], language: str | None
    ) -> SegmentResult | Split:
        no_text = SegmentResult(segment.start, [], [], None)
        if not nbest:
            return no_text
        is_truncated = self._reached_max_length(nbest[0], int(encoded.lengths))
        if is_truncated:
            nbest = [replace(nbest[0], labels=_remove_loop(nbest[0].labels))]
        token_ids = nbest[0].labels
        is_unverified = needs_verification(segment)
        if is_unverified and self._has_no_speech_token:
            if not token_ids or not depends_on_audio(self.model, segment, encoded, token_ids, language):
                return no_text
            is_unverified = False
        if is_truncated and segment.seconds >= MIN_HALVED_SECONDS:
            return Split(split_in_halves(segment))

        is_speech = np.ones(segment.step_count, bool)
        if has_clear_speech(segment.speech_probs):
            is_speech = detect_speech(segment.speech_probs)
        words = timed_words(
            self._aids.words(token_ids),
            find_marks(self.model, encoded, nbest[0], language),
            self.model.config.frame_seconds,
            segment.start,
            segment.seconds,
            is_speech,
        )
        if is_unverified and not is_confident(words, segment.speech_probs, self.search):
            return no_text
        alternatives = [Alternative(self._aids.text(item.labels), item.score) for item in nbest]
        return SegmentResult(segment.start, alternatives, words, language)

    def _reached_max_length(self, hypothesis: Hypothesis, frame_count: int) -> bool:
        """Return whether a decoder with a length limit hit it: in a loop, or on a script of many tokens."""
        model = self.model
        if self.search.decode != "attention" or model.attention.decoder.most_steps == Decoder.most_steps:
            return False
        max_length = min(model.attention.most_labels, frame_count * model.most_labels_per_frame)
        return len(hypothesis.labels) >= max_length


def _remove_loop(token_ids: tuple[int, ...]) -> tuple[int, ...]:
    """Cut `token_ids` after the first period of a repetition that runs to their end."""
    length = len(token_ids)
    for period in range(1, len(token_ids) // 3 + 1):
        end = len(token_ids)
        while end > period and token_ids[end - 1] == token_ids[end - 1 - period]:
            end -= 1
        if len(token_ids) - end >= 2 * period:
            length = min(length, end)
    return token_ids[:length]
