"""Each setting that changes transformers' output has the same effect here, or is refused by name."""

import json
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from helpers import sing
from tiny_checkpoints import save_tiny
from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

import harken
from harken.audio.features import log_mel
from harken.corpus.batches import Padded
from harken.display import Display
from harken.model.folder import load_model, save_model
from harken.pretrained.loading import open_model
from harken.pretrained.whisper_languages import CODES_BY_NAME
from harken.recognizer.decoding import decode
from harken.recognizer.search_settings import settle_search

SAMPLES = sing("abc дab ca bb", np.random.default_rng(0))
ENGLISH, RUSSIAN, TRANSLATE, TRANSCRIBE, NO_TIMESTAMPS = range(258, 263)


@pytest.fixture(scope="module")
def saved_whisper(tmp_path_factory):
    directory = tmp_path_factory.mktemp("whisper")
    save_tiny("whisper", directory)
    return directory


@pytest.fixture
def whisper_directory(saved_whisper, tmp_path):
    return shutil.copytree(saved_whisper, tmp_path / "whisper")


def update_json(path, changes):
    settings = json.loads(path.read_text()) if path.exists() else {}
    path.write_text(json.dumps(settings | changes))


def load(directory):
    return open_model(str(directory), Display())


@torch.no_grad()
def check_whisper_matches_transformers(directory):
    """Compare the prompt and the greedy tokens, and return harken's model."""
    reference = transformers.WhisperForConditionalGeneration.from_pretrained(directory)
    extractor = transformers.WhisperFeatureExtractor.from_pretrained(directory)
    inputs = extractor(SAMPLES, sampling_rate=16_000, return_tensors="pt")
    expected = reference.generate(**inputs, return_dict_in_generate=True).sequences[0].tolist()

    model = load(directory)
    encoded = model.encode(Padded.of([log_mel(SAMPLES, model.config.features)]))
    language = model.config.search.language
    if language is None and model.detects_language:
        (language,) = model.attention.detect_languages(encoded)
    ((hypothesis,),) = decode(model, encoded, settle_search(model.config, language=language))
    actual = [*model.attention.prompt.in_language(language), *hypothesis.labels]
    assert actual[:16] == expected[:16]
    return model


@pytest.mark.parametrize(
    ("generation", "config"),
    [
        ({"language": "Russian"}, {}),
        ({"language": "<|en|>", "task": "translate"}, {}),
        ({"task": "translate"}, {}),
        ({"language": "ru", "forced_decoder_ids": [[1, ENGLISH], [2, TRANSLATE]]}, {}),
        ({"forced_decoder_ids": [[1, RUSSIAN], [2, TRANSLATE], [3, NO_TIMESTAMPS]]}, {}),
        ({"forced_decoder_ids": [[1, ENGLISH]]}, {}),
        ({"forced_decoder_ids": [[1, TRANSCRIBE], [2, NO_TIMESTAMPS]]}, {}),
        ({"forced_decoder_ids": [[1, None], [2, TRANSCRIBE]]}, {"forced_decoder_ids": [[1, RUSSIAN]]}),
        ({"forced_decoder_ids": None}, {"forced_decoder_ids": [[1, RUSSIAN], [2, TRANSCRIBE]]}),
        ({"language": "en", "alignment_heads": None, "begin_suppress_tokens": [256, 50257]}, {}),
        ({"language": "en", "lang_to_id": {"<|en|>": RUSSIAN}, "eos_token_id": [256]}, {}),
    ],
)
def test_whisper_generation_config_matches_transformers(whisper_directory, generation, config):
    update_json(whisper_directory / "generation_config.json", generation)
    update_json(whisper_directory / "config.json", config)
    check_whisper_matches_transformers(whisper_directory)


def test_whisper_without_generation_config_uses_config_json(whisper_directory):
    (whisper_directory / "generation_config.json").unlink()
    forced_ids = [[1, RUSSIAN], [2, TRANSCRIBE], [3, NO_TIMESTAMPS]]
    update_json(whisper_directory / "config.json", {"forced_decoder_ids": forced_ids, "max_length": 24})
    check_whisper_matches_transformers(whisper_directory)


def test_whisper_default_language_is_announced_and_can_be_overridden(whisper_directory, capsys):
    update_json(whisper_directory / "generation_config.json", {"language": "russian", "max_length": 10})
    recognizer = harken.load(whisper_directory)
    assert "default language is ru. Its max_length will not be applied" in capsys.readouterr().err
    languages = [
        recognizer.transcribe(SAMPLES, sample_rate=16_000, vad=False, language=language).language
        for language in (None, "en")
    ]
    assert languages == ["ru", "en"]


def test_language_names_match_transformers():
    assert CODES_BY_NAME == TO_LANGUAGE_CODE


@pytest.mark.parametrize("is_declared_tied", [False, True])
def test_whisper_untied_output_layer_matches_transformers(whisper_directory, tmp_path, is_declared_tied):
    weights = safetensors.torch.load((whisper_directory / "model.safetensors").read_bytes())
    weights["proj_out.weight"] = weights["model.decoder.embed_tokens.weight"].roll(7, dims=0)
    safetensors.torch.save_file(weights, whisper_directory / "model.safetensors", {"format": "pt"})
    update_json(whisper_directory / "config.json", {"tie_word_embeddings": is_declared_tied})
    update_json(whisper_directory / "generation_config.json", {"language": "en"})
    save_model(check_whisper_matches_transformers(whisper_directory), tmp_path / "copy")
    assert torch.equal(
        load_model(tmp_path / "copy").attention.decoder.output.weight, weights["proj_out.weight"]
    )


@pytest.mark.parametrize("source", ["added_tokens.json", "tokenizer_config.json"])
def test_whisper_loads_from_vocab_and_merges(whisper_directory, source):
    expected = load(whisper_directory)
    tokenizer = json.loads((whisper_directory / "tokenizer.json").read_text())
    (whisper_directory / "tokenizer.json").unlink()
    update_json(whisper_directory / "vocab.json", tokenizer["model"]["vocab"])
    (whisper_directory / "merges.txt").write_text("#version: 0.2\n")
    added_tokens = tokenizer["added_tokens"]
    contents = {
        "added_tokens.json": {token["content"]: token["id"] for token in added_tokens},
        "tokenizer_config.json": {"added_tokens_decoder": {token["id"]: token for token in added_tokens}},
    }
    update_json(whisper_directory / source, contents[source])
    actual = load(whisper_directory)
    assert (actual.config, actual.vocabulary.tokens) == (expected.config, expected.vocabulary.tokens)


def test_whisper_added_tokens_decode_to_their_text(whisper_directory):
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(whisper_directory / "tokenizer.json"))
    tokenizer.add_tokens(["ŋ ᏣᎳᎩ", "[шум]"])
    tokenizer.save_pretrained(whisper_directory)
    reference = transformers.WhisperForConditionalGeneration.from_pretrained(whisper_directory)
    reference.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    reference.save_pretrained(whisper_directory)
    vocabulary = load(whisper_directory).vocabulary
    token_ids = tokenizer.encode("aŋ ᏣᎳᎩ [шум]")
    assert vocabulary.decode(token_ids) == tokenizer.decode(token_ids)
    assert vocabulary.extended(["[шум]"]).encode("[шум]") == [264]


@pytest.mark.parametrize("is_legacy_layout", [False, True])
def test_wav2vec2_added_tokens_match_transformers(tmp_path, is_legacy_layout):
    model, _ = save_tiny("wav2vec2", tmp_path)
    token_ids = {"a": 0, "|": 1, "[laugh]": 2, "[UNK]": 3, "[PAD]": 4}
    (tmp_path / "vocab.json").write_text(json.dumps(token_ids))
    tokenizer = transformers.Wav2Vec2CTCTokenizer(
        tmp_path / "vocab.json", unk_token="[UNK]", pad_token="[PAD]", bos_token=None, eos_token=None
    )
    tokenizer.add_tokens(["ñ", "[noise]"])
    assert len(tokenizer) == model.config.vocab_size
    if is_legacy_layout:
        update_json(tmp_path / "added_tokens.json", {"ñ": 5, "[noise]": 6})
        update_json(tmp_path / "special_tokens_map.json", {"pad_token": {"content": "[PAD]"}})
    else:
        tokenizer.save_pretrained(tmp_path)
    vocabulary = load(tmp_path).vocabulary
    text, token_ids = "aña [noise] a [laugh]", [0, 5, 0, 1, 6, 1, 0, 1, 2]
    assert vocabulary.decode(token_ids) == tokenizer.decode(token_ids) == text
    assert vocabulary.blank == tokenizer.pad_token_id
    assert vocabulary.extended([text]).encode(text) == token_ids


def test_wav2vec2_phonemes_are_separated_by_spaces(tmp_path):
    save_tiny("wav2vec2", tmp_path)
    tokenizer = transformers.Wav2Vec2PhonemeCTCTokenizer(
        tmp_path / "vocab.json", do_phonemize=False, word_delimiter_token="|"
    )
    tokenizer.save_pretrained(tmp_path)
    assert load(tmp_path).vocabulary.decode([4, 5, 3, 6]) == tokenizer.decode([4, 5, 3, 6]) == "A B C"


def test_num_beams_sets_the_beam_size(whisper_directory):
    update_json(whisper_directory / "generation_config.json", {"num_beams": 5})
    assert load(whisper_directory).config.search.beam == 5


@pytest.mark.parametrize(
    ("family", "filename", "key", "value"),
    [
        ("whisper", "generation_config.json", "language", "klingon"),
        ("whisper", "generation_config.json", "task", "summarize"),
        ("whisper", "generation_config.json", "forced_decoder_ids", [[1, ENGLISH], [3, NO_TIMESTAMPS]]),
        ("whisper", "generation_config.json", "repetition_penalty", 1.2),
        ("whisper", "generation_config.json", "no_repeat_ngram_size", 3),
        ("whisper", "generation_config.json", "eos_token_id", [1, 256]),
        ("whisper", "config.json", "activation_function", "gelu_new"),
        ("whisper", "config.json", "quantization_config", {"bits": 4}),
        ("whisper", "preprocessor_config.json", "n_fft", 512),
        ("whisper", "adapter_config.json", "PEFT", "LORA"),
        ("parakeet_ctc", "preprocessor_config.json", "preemphasis", None),
        ("parakeet_tdt", "config.json", "max_symbols_per_step", 2),
        ("parakeet_tdt", "generation_config.json", "suppress_tokens", [2]),
        ("wav2vec2", "config.json", "feat_extract_activation", "relu"),
        ("wav2vec2", "preprocessor_config.json", "sampling_rate", 8000),
    ],
)
def test_unsupported_setting_is_refused_by_name(tmp_path, family, filename, key, value):
    save_tiny(family, tmp_path)
    update_json(tmp_path / filename, {key: value})
    with pytest.raises(harken.HarkenError, match=rf"(sets|apply) {key}\b"):
        load(tmp_path)
