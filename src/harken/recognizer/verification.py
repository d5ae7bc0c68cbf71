"""Deciding whether the text for a segment is speech or a hallucination, where the VAD cannot tell."""

from collections.abc import Sequence

import numpy as np

from harken.audio.voice_activity import SPEECH_THRESHOLD, Probabilities, has_clear_speech
from harken.corpus.batches import Padded
from harken.model.config import SearchConfig
from harken.model.model import Model
from harken.recognizer.encoding import encode_features
from harken.recognizer.segments import AudioSegment
from harken.transcript.transcript import Word

_DEFAULT_MIN_CONFIDENCE = 0.55
_PENALTY_WORD_COUNT = 2
_MAX_SINGLE_WORD_STEPS = 31
_MIN_TRUSTED_RETRY_SECONDS = 1.5  # Shorter speech that the first pass skipped may be a laugh or a cough.
_MIN_LOG_RATIO, _MIN_LOG_RATIO_PER_TOKEN = 4.0, 1.0


def needs_verification(segment: AudioSegment) -> bool:
    """Return whether the VAD leaves it to the model to decide if `segment` is speech."""
    if segment.is_retry and segment.speech_seconds < _MIN_TRUSTED_RETRY_SECONDS:
        return True
    return segment.uses_vad and not has_clear_speech(segment.speech_probs)


def is_confident(words: Sequence[Word], speech_probs: Probabilities, search: SearchConfig) -> bool:
    """Return whether the mean confidence of `words` reaches `search.least_confidence`.

    A few words in noise can be confident by chance, so the mean includes two more of zero confidence, unless
    `speech_probs` shows clear speech or a single word.
    """
    is_single_word = 0 < np.sum(speech_probs > SPEECH_THRESHOLD) <= _MAX_SINGLE_WORD_STEPS
    word_count = len(words)
    if not (is_single_word or has_clear_speech(speech_probs)):
        word_count += _PENALTY_WORD_COUNT
    min_confidence = search.least_confidence or _DEFAULT_MIN_CONFIDENCE
    return sum(word.confidence for word in words) >= min_confidence * word_count


def depends_on_audio(
    model: Model, segment: AudioSegment, encoded: Padded, token_ids: Sequence[int], language: str | None
) -> bool:
    """Return whether `token_ids` are much more likely given `segment` than given its time reversal.

    Whisper's decoder is confident of the phrases that it invents, and some checkpoints never predict the
    no-speech token. Reversal destroys speech and preserves noise, so an invented phrase stays as likely.
    """
    head = model.attention.in_language(language)
    targets = Padded.of_labels([token_ids]).to(model.device)
    reversed_encoded = encode_features(model, [segment.features[::-1]])
    log_ratio = float(head.log_likelihood(encoded, targets) - head.log_likelihood(reversed_encoded, targets))
    return log_ratio >= max(_MIN_LOG_RATIO, _MIN_LOG_RATIO_PER_TOKEN * len(token_ids))
