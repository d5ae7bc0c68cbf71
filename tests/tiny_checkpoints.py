"""Each pretrained family with a few random weights, saved by transformers itself."""

import json

import torch
import transformers as hf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

_ENCODER = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 48,
    "subsampling_conv_channels": 8,
}
_WAV2VEC2 = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 48,
    "conv_dim": (16,) * 7,
    "num_conv_pos_embeddings": 16,
    "num_conv_pos_embedding_groups": 2,
    "vocab_size": 7,
    "pad_token_id": 0,
}
_LARGE_WAV2VEC2 = _WAV2VEC2 | {"do_stable_layer_norm": True, "feat_extract_norm": "layer", "conv_bias": True}
_PIECES = ["<unk>", "▁", "a", "b", "c", "▁a", "ab", "▁ab", "<pad>"]
_CONTROLS = ["endoftext", "startoftranscript", "en", "ru", "translate", "transcribe", "notimestamps"]


def _parakeet(folder, model, mels):
    merges = [("▁", "a"), ("a", "b"), ("▁a", "b")]
    tokenizer = Tokenizer(models.BPE({piece: label for label, piece in enumerate(_PIECES)}, merges))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    tokenizer.add_special_tokens(["<unk>", "<pad>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    return model, hf.ParakeetFeatureExtractor(feature_size=mels)


def _parakeet_ctc(folder):
    config = hf.ParakeetCTCConfig(encoder_config=_ENCODER, vocab_size=9, pad_token_id=8)
    return _parakeet(folder, hf.ParakeetForCTC(config), 80)


def _parakeet_tdt(folder):
    bare = {"num_mel_bins": 128, "attention_bias": False, "convolution_bias": False, "scale_input": False}
    config = hf.ParakeetTDTConfig(
        encoder_config=_ENCODER | bare, vocab_size=9, blank_token_id=8, pad_token_id=0, decoder_hidden_size=16
    )
    model = hf.ParakeetForTDT(config)
    model.generation_config.update(decoder_start_token_id=8, suppress_tokens=[*range(9, 14)])
    model.joint.head.bias.data[9] = -1  # Or it would spell on one frame for ever.
    return _parakeet(folder, model, 128)


def _whisper(folder):
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({sign: label for label, sign in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(False), decoders.ByteLevel()
    tokenizer.add_special_tokens([f"<|{name}|>" for name in _CONTROLS])
    tokenizer.save(str(folder / "tokenizer.json"))
    sizes = {
        f"{part}_{name}": size
        for part in ("encoder", "decoder")
        for name, size in (("layers", 2), ("attention_heads", 2), ("ffn_dim", 48))
    }
    ends = dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"], 256)
    model = hf.WhisperForConditionalGeneration(
        hf.WhisperConfig(
            vocab_size=263,
            d_model=32,
            max_source_positions=200,
            max_target_positions=24,
            decoder_start_token_id=257,
            **sizes,
            **ends,
        )
    )
    model.generation_config = hf.GenerationConfig(
        decoder_start_token_id=257,
        max_length=24,
        is_multilingual=True,
        lang_to_id={"<|en|>": 258, "<|ru|>": 259},
        task_to_id={"translate": 260, "transcribe": 261},
        no_timestamps_token_id=262,
        suppress_tokens=[1, 2, *range(257, 263)],
        begin_suppress_tokens=[256],
        **ends,
    )
    return model, hf.WhisperFeatureExtractor(chunk_length=4)


def _wav2vec2(model_class, settings):
    def build(folder):
        tokens = ["<pad>", "<s>", "<unk>", "|", "A", "B", "C"]
        (folder / "vocab.json").write_text(json.dumps({token: label for label, token in enumerate(tokens)}))
        return model_class(model_class.config_class(**settings)), hf.Wav2Vec2FeatureExtractor()

    return build


FAMILIES = {
    "parakeet_ctc": _parakeet_ctc,
    "parakeet_tdt": _parakeet_tdt,
    "whisper": _whisper,
    "wav2vec2": _wav2vec2(hf.Wav2Vec2ForCTC, _WAV2VEC2),
    "mms": _wav2vec2(hf.Wav2Vec2ForCTC, _LARGE_WAV2VEC2 | {"adapter_attn_dim": 4}),
    "hubert": _wav2vec2(hf.HubertForCTC, _WAV2VEC2),
    "headless": _wav2vec2(hf.Wav2Vec2ForPreTraining, _LARGE_WAV2VEC2),
}


def save_tiny(family, folder):
    """Return transformers' model and its feature extractor."""
    torch.manual_seed(0)
    folder.mkdir(exist_ok=True)
    model, extractor = FAMILIES[family](folder)
    with torch.no_grad():
        for name, tensor in model.state_dict().items():
            if tensor.is_floating_point():
                tensor += 0.2 * (torch.rand_like if "running_var" in name else torch.randn_like)(tensor)
    model.eval().save_pretrained(folder)
    extractor.save_pretrained(folder)
    return model, extractor
