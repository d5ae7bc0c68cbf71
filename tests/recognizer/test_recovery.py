"""Speech that a model skips is decoded again or reported, and noise gives no text."""

import json
from dataclasses import replace

import numpy as np
import pytest
from helpers import say, sung, write_wav
from typer.testing import CliRunner

import harken
from harken.audio.pauses import cut_at_pauses
from harken.audio.voice import VoiceDetector
from harken.audio.voice_activity import compute_step_rms, smooth_values
from harken.cli.main import app
from harken.demo.synthesizer import synthesizer
from harken.recognizer import segment_decoding
from harken.text.scoring import plain
from harken.transcript.transcript import Word

RATE = 16_000
FIRST = "The weather was very cold this morning."
SECOND = "Please bring me a glass of water from the kitchen."
THIRD = "We will meet again tomorrow."


@pytest.fixture(scope="module")
def whisper():
    return harken.load("openai/whisper-tiny", quiet=True)


@pytest.fixture
def energy_vad(monkeypatch):
    """Make the VAD accept the tone language."""

    def detect_energy(self, block, peak=0):
        return (smooth_values(compute_step_rms(block), np.ones(5)) > 0.02).astype(np.float32)

    monkeypatch.setattr(VoiceDetector, "feed", detect_energy)


def join_with_pauses(*clips, seconds=0.5):
    pause = np.zeros(int(seconds * RATE), np.float32)
    return np.concatenate([part for clip in clips for part in (pause, clip)][1:])


def synthesize_music(seconds):
    time = np.arange(RATE // 2) / RATE
    roots = 130 * 2 ** (np.random.default_rng(0).choice([0, 2, 5, 7], 2 * seconds) / 12)
    partials = [ratio * harmonic for ratio in (1, 1.26, 1.5) for harmonic in range(1, 6)]
    notes = [sum(np.sin(2 * np.pi * root * ratio * time) / ratio for ratio in partials) for root in roots]
    music = np.concatenate([note * np.exp(-2 * time) for note in notes])
    return (0.05 * music / music.std()).astype(np.float32)


def edit_hypotheses(monkeypatch, edit):
    """Simulate a faulty model: `edit` takes a hypothesis and the number of earlier searches."""
    decode = segment_decoding.decode
    calls = []

    def decode_with_fault(*arguments, **options):
        nbest_lists = decode(*arguments, **options)
        calls.append(1)
        return [[edit(nbest[0], len(calls) - 1)] for nbest in nbest_lists]

    monkeypatch.setattr(segment_decoding, "decode", decode_with_fault)


def truncate(hypothesis, token_count):
    return replace(hypothesis, labels=hypothesis.labels[:token_count], marks=hypothesis.marks[:token_count])


@pytest.mark.parametrize("search", ["joint", "ctc", "transducer", "rescore"])
def test_speech_skipped_by_any_search_is_decoded_again(trained, live_model, energy_vad, monkeypatch, search):
    recognizer = harken.load(live_model if search in ("transducer", "rescore") else trained)
    samples = join_with_pauses(sung("ab ba"), sung("дcд дc cд"))
    edit_hypotheses(monkeypatch, lambda hypothesis, index: hypothesis if index else truncate(hypothesis, 5))
    transcript = recognizer.transcribe(samples, sample_rate=RATE, decode=search, vad=True)
    assert transcript.text == "ab ba дcд дc cд"
    assert transcript.words[2].start == pytest.approx(len(sung("ab ba")) / RATE + 0.6, abs=0.3)
    assert transcript.untranscribed == ()


def test_speech_that_stays_without_text_is_reported(trained, energy_vad, monkeypatch, tmp_path):
    samples = join_with_pauses(sung("ab ba"), sung("дcд дc cд"))
    path = write_wav(tmp_path / "a.wav", samples)
    edit_hypotheses(monkeypatch, lambda hypothesis, index: truncate(hypothesis, 0 if index else 5))
    result = CliRunner().invoke(
        app, ["transcribe", str(path), "--model", str(trained), "--format", "json", "--quiet"]
    )
    fields = json.loads(result.stdout)
    assert fields["text"] == "ab ba"
    expected = {"start": len(sung("ab ba")) / RATE + 0.6, "end": len(samples) / RATE - 0.1}
    assert fields["untranscribed"] == [pytest.approx(expected, abs=0.15)]
    assert "No text was recognized" in result.stderr and "Listen to 0:01." in result.stderr


@pytest.mark.parametrize(("attenuation_db", "vad"), [(20, None), (20, False), (40, None)])
def test_whisper_transcribes_a_quiet_speaker_between_loud_ones(whisper, attenuation_db, vad):
    quiet = synthesizer().speak(SECOND, "f2", 150, 50) * 10 ** (-attenuation_db / 20)
    samples = join_with_pauses(say(FIRST), quiet, say(THIRD))
    text = plain(whisper.transcribe(samples, sample_rate=RATE, vad=vad).text)
    positions = [text.index(phrase) for phrase in ("morning", "glass of water", "tomorrow")]
    assert positions == sorted(positions) and text.count("morning") == text.count("tomorrow") == 1


def test_evaluate_scores_the_recovered_text(whisper, monkeypatch, tmp_path):
    write_wav(tmp_path / "a.wav", join_with_pauses(say(FIRST), say(SECOND)))
    (tmp_path / "a.txt").write_text(f"{FIRST} {SECOND}")
    edit_hypotheses(monkeypatch, lambda hypothesis, index: hypothesis if index else truncate(hypothesis, 8))
    assert "glass of water" in whisper.evaluate(tmp_path).hypotheses[0]


def test_whisper_gives_each_passage_its_own_language_unless_one_is_given(whisper, monkeypatch):
    library = synthesizer()._library
    set_voice = library.espeak_SetVoiceByName
    with monkeypatch.context() as patch:
        patch.setattr(library, "espeak_SetVoiceByName", lambda name: set_voice(b"es+m3"))
        spanish = say("Buenos días, hoy hace mucho calor y vamos a la playa con los amigos.")
    samples = join_with_pauses(say(f"{FIRST} {SECOND}"), spanish, say(THIRD))
    transcript = whisper.transcribe(samples, sample_rate=RATE)
    assert (
        "water" in transcript.text
        and "playa con los amigos" in transcript.text
        and "tomorrow" in transcript.text
    )
    assert transcript.language == "en"
    monkeypatch.setattr(segment_decoding, "split_by_language", None)  # Any call would fail.
    assert whisper.transcribe(samples, sample_rate=RATE, language="es").language == "es"


def test_sound_that_could_mask_speech_is_kept_whatever_the_vad_says(monkeypatch):
    monkeypatch.setattr(VoiceDetector, "feed", lambda self, block: 0 * compute_step_rms(block))
    music = synthesize_music(20)
    pieces = list(cut_at_pauses([music], 30, vad=True))
    np.testing.assert_array_equal(np.concatenate([piece.samples for piece in pieces]), music)
    assert not list(cut_at_pauses([0.01 * music], 30, vad=True))


def test_speech_under_music_that_the_vad_misses_is_transcribed(whisper, monkeypatch):
    monkeypatch.setattr(VoiceDetector, "feed", lambda self, block: 0 * compute_step_rms(block))
    speech = say(SECOND)
    samples = speech + 0.3 * synthesize_music(6)[: len(speech)]
    assert "water" in whisper.transcribe(samples, sample_rate=RATE).text


def test_whisper_gives_no_text_for_music_even_without_its_no_speech_token(whisper, monkeypatch):
    monkeypatch.setattr(segment_decoding, "_NO_SPEECH_THRESHOLD", 1)
    music = synthesize_music(4)
    assert whisper.transcribe(music, sample_rate=RATE, vad=False).text
    assert whisper.transcribe(music, sample_rate=RATE).text == ""


@pytest.mark.parametrize("chunk", [None, 0.28])
def test_a_model_from_scratch_gives_no_text_for_noise(live_model, chunk):
    recognizer = harken.load(live_model)
    noise = synthesize_music(6)
    assert recognizer.transcribe(noise, sample_rate=RATE, chunk=chunk, vad=False).text
    assert recognizer.transcribe(noise, sample_rate=RATE, chunk=chunk, vad=True).text == ""


def test_a_stream_reports_speech_without_text(live_model, monkeypatch):
    first = sung("ab c")
    samples = np.concatenate([first, 0.002 * np.random.default_rng(0).standard_normal(4 * RATE)])
    # The VAD finds speech in the tones and from 2.5 s to 3.5 s, where the model has nothing to transcribe.
    times = (np.arange(1000) + 0.5) * 0.032
    probabilities = iter((times < len(first) / RATE - 0.1) | ((times > 2.5) & (times < 3.5)))
    monkeypatch.setattr(
        VoiceDetector, "feed", lambda self, block: np.fromiter(probabilities, np.float32, len(block) // 512)
    )
    transcript = harken.load(live_model).transcribe(samples, sample_rate=RATE, chunk=0.28, vad=True)
    assert transcript.text == "ab c"
    assert transcript.untranscribed == (pytest.approx((2.5, 3.5), abs=0.05),)


def test_a_stream_transcribes_channels_in_opposite_phase(live_model):
    stream = harken.load(live_model).stream()
    stream.feed(np.stack([sung("ab c"), -sung("ab c")], axis=1))
    assert stream.finish().text == "ab c"


@pytest.mark.parametrize(("language", "expected"), [(None, "ab ba дcд дc"), ("en", "ab ba aba ab")])
def test_a_transliterated_passage_is_decoded_alone_unless_the_language_is_given(
    trained, energy_vad, monkeypatch, language, expected
):
    recognizer = harken.load(trained)
    model = recognizer.model
    model.config = model.config.changed({"languages": ["en", "de"]})
    monkeypatch.setattr("harken.recognizer.aid_loading.required_script", lambda *arguments: None)
    transliteration = tuple(model.vocabulary.encode("ab ba aba ab"))
    edit_hypotheses(
        monkeypatch,
        lambda hypothesis, index: hypothesis if index else replace(hypothesis, labels=transliteration),
    )
    timed_words = segment_decoding.timed_words

    def time_in_second_passage(*arguments):
        words = timed_words(*arguments)
        if len(words) < 4:
            return words
        spans = [(0.1, 0.4, 1), (0.5, 0.8, 1), (1.5, 1.9, 0.3), (2.0, 2.3, 0.3)]
        return [Word(word.word, *span) for word, span in zip(words, spans, strict=True)]

    monkeypatch.setattr(segment_decoding, "timed_words", time_in_second_passage)
    samples = join_with_pauses(sung("ab ba"), sung("дcд дc"))
    assert recognizer.transcribe(samples, sample_rate=RATE, language=language).text == expected
