"""Each family against transformers, in float32."""

import json
from itertools import groupby

import numpy as np
import pytest
import torch
import transformers
from helpers import say, sing
from huggingface_hub import hf_hub_download
from tiny_checkpoints import FAMILIES, save_tiny

import harken
from harken.audio.features import log_mel
from harken.corpus.batches import Padded
from harken.display import Display
from harken.model.folder import load_model, save_model
from harken.pretrained.loading import open_model
from harken.recognizer.decoding import decode
from harken.recognizer.search_settings import settle_search

TOLERANCE = 2e-3  # Of the spread of the encoder's output.
WRITERS = [family for family in FAMILIES if family != "headless"]


def clips():
    songs = [sing(text, np.random.default_rng(0)) for text in ("abc дab ca bb", "ca b", "д")]
    return [song[: len(song) // 160 * 160] for song in songs]


def encode(model, recordings):
    return model.encode(Padded.of([log_mel(samples, model.config.features) for samples in recordings]))


def their_result(model, extractor, samples):
    """The encoder's output and the greedy labels."""
    inputs = extractor(samples, sampling_rate=16_000, return_tensors="pt")
    if "whisper" in model.config.model_type:
        frames = model.model.encoder(**inputs).last_hidden_state[0]
        return frames, model.generate(**inputs, num_beams=1, task="transcribe")[0].tolist()
    if "parakeet" in model.config.model_type:
        encoded = model.encoder(**inputs)
        frames, path = encoded.last_hidden_state[encoded.attention_mask.bool()], model.generate(**inputs)
        if "tdt" in model.config.model_type:
            return frames, [
                label for label in path.sequences[0].tolist() if label != model.config.blank_token_id
            ]
    else:
        frames, path = model.base_model(**inputs).last_hidden_state[0], model(**inputs).logits.argmax(dim=2)
    return frames, [label for label, _ in groupby(path[0].tolist()) if label != model.config.pad_token_id]


def check_agreement(ours, theirs, extractor, recordings):
    encoded = encode(ours, recordings)
    for row, samples in enumerate(recordings):
        frames, labels = their_result(theirs, extractor, samples)
        assert ours.config.features.window or encoded.lengths[row] == len(frames)
        assert (encoded.values[row, : len(frames)] - frames).abs().max() < TOLERANCE * frames.std()
        alone = encoded.only([row])
        language = ours.attention.detect_languages(alone)[0] if ours.detects_language else None
        ((found,),) = decode(ours, alone, settle_search(ours.config, language=language))
        # A random decoder never ends its text, and the two stop it at different lengths.
        assert list(found.labels)[: len(labels)] == labels[: len(found.labels)] != []
        assert len(found.labels) == len(labels) or len(labels) >= 15


@pytest.mark.parametrize("family", WRITERS)
@torch.no_grad()
def test_a_batch_gives_what_transformers_gives_for_each_clip(family, tmp_path):
    theirs, extractor = save_tiny(family, tmp_path)
    check_agreement(open_model(str(tmp_path), Display()), theirs, extractor, clips())


@torch.no_grad()
def test_whisper_tiny_agrees_with_transformers():
    name, speech = (
        "openai/whisper-tiny",
        [say("The quick brown fox jumps over the lazy dog."), say("Good morning.")],
    )
    ours = open_model(name, Display())
    theirs = transformers.WhisperForConditionalGeneration.from_pretrained(name)
    processor = transformers.WhisperProcessor.from_pretrained(name)
    check_agreement(ours, theirs, processor.feature_extractor, speech)
    transcripts = harken.load(name, precision="float32").transcribe(speech, sample_rate=16_000)
    for samples, transcript in zip(speech, transcripts, strict=True):
        _, labels = their_result(theirs, processor.feature_extractor, samples)
        assert transcript.text == processor.decode(labels, skip_special_tokens=True).strip()


@pytest.mark.parametrize("family", WRITERS)
@torch.no_grad()
def test_it_is_the_same_model_in_our_own_folder_and_when_run_in_two_parts(family, tmp_path):
    save_tiny(family, tmp_path / "theirs")
    model = open_model(str(tmp_path / "theirs"), Display())
    save_model(model, tmp_path / "ours")
    copy = load_model(tmp_path / "ours")
    assert copy.config == model.config and copy.vocabulary.spellings == model.vocabulary.spellings
    features = Padded.of([log_mel(samples, model.config.features) for samples in clips()])
    whole = model.encode(features)
    for layers in (1, 2):
        parts = copy.encode(copy.encode(features, slice(layers)), slice(layers, None))
        torch.testing.assert_close(parts, whole)


@pytest.mark.parametrize("family", WRITERS)
@pytest.mark.parametrize("precision", ["float32", "bfloat16", "int8"])
def test_words_are_timed_in_order_within_the_recording(family, precision, tmp_path):
    save_tiny(family, tmp_path)
    samples = np.tile(clips()[0], 4)
    transcript = harken.load(tmp_path, precision=precision).transcribe(samples, sample_rate=16_000, vad=False)
    times = [
        0,
        *(time for word in transcript.words for time in (word.start, word.end)),
        transcript.seconds + 1e-3,
    ]
    assert transcript.words and times == sorted(times)
    assert "".join(word.word for word in transcript.words) == transcript.text.replace(" ", "")


@pytest.mark.parametrize(
    "name", ["nvidia/parakeet-ctc-0.6b", "nvidia/parakeet-tdt-0.6b-v3", "openai/whisper-tiny"]
)
def test_every_transcript_survives_a_published_vocabulary(name, tmp_path):
    family = "whisper" if "whisper" in name else "parakeet_ctc"
    save_tiny(family, tmp_path)
    shipped = transformers.PreTrainedTokenizerFast(tokenizer_file=hf_hub_download(name, "tokenizer.json"))
    shipped.backend_tokenizer.save(str(tmp_path / "tokenizer.json"))
    config, last = json.loads((tmp_path / "config.json").read_text()), len(shipped) - 1
    config |= {"vocab_size": len(shipped), "pad_token_id": last, "eos_token_id": 50257}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "generation_config.json").unlink(missing_ok=True)  # It has the tiny vocabulary's ids.
    converter = harken.pretrained.whisper if family == "whisper" else harken.pretrained.parakeet
    vocabulary = converter.convert(harken.pretrained.checkpoint.Checkpoint(tmp_path)).vocabulary

    texts = [
        "pay 20 dollars",
        "AT&T",
        "tʰa⁵⁵",
        "ﬁ ½ ▁x",
        "你好 <unk> <|en|> a<NOISE>",
        "[door slams] İ <blank> <pad>",
    ]
    extended = vocabulary.extended(texts)
    assert extended.spellings[: len(vocabulary)] == vocabulary.spellings
    for text in texts:
        heard = extended.decode(extended.encode(text))
        assert heard.lower() == text.replace("İ", "i").lower() if "ctc" in name else heard == text
    assert len(extended.encode("<NOISE> [door slams]")) == 2
    usual = "the quick brown fox isn't here"
    assert extended.encode(usual) == shipped.encode(
        " " * (family == "whisper") + usual, add_special_tokens=False
    )
