"""NVIDIA's Parakeet: a FastConformer with a CTC head or a transducer."""

from typing import Any

from harken.audio.features import HOP
from harken.model.layers import ACTIVATIONS
from harken.pretrained.checkpoint import SEARCH, Checkpoint, Converted, Weights, front_end
from harken.pretrained.generation import convert_search
from harken.pretrained.tokenizer_files import build_vocabulary, read_bpe_tokens
from harken.text.vocabulary import Vocabulary

# From the model card of parakeet-tdt-0.6b-v3. No config names a language.
EUROPEAN_LANGUAGES = (
    *("bg", "cs", "da", "de", "el", "en", "es", "et", "fi", "fr", "hr", "hu", "it"),
    *("lt", "lv", "mt", "nl", "pl", "pt", "ro", "ru", "sk", "sl", "sv", "uk"),
)

_BLOCK: dict[str, str | list[str]] = {
    "norms.0": "norm_feed_forward1",
    "sublayers.0.expand": "feed_forward1.linear1",
    "sublayers.0.project": "feed_forward1.linear2",
    "norms.1": "norm_self_att",
    "sublayers.1.expand": ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    "sublayers.1.project": "self_attn.o_proj",
    "norms.2": "norm_conv",
    "sublayers.2.expand": "conv.pointwise_conv1",
    "sublayers.2.depthwise": "conv.depthwise_conv",
    "sublayers.2.project": "conv.pointwise_conv2",
    "norms.3": "norm_feed_forward2",
    "sublayers.3.expand": "feed_forward2.linear1",
    "sublayers.3.project": "feed_forward2.linear2",
    "norm": "norm_out",
}
_SUPPORTED_ENCODER: dict[str, list[Any]] = {
    "hidden_act": [*ACTIVATIONS],
    "subsampler_hidden_act": ["relu"],
    "subsampling_conv_kernel_size": [3],
    "subsampling_conv_stride": [2],
}
_SUPPORTED_FEATURES: dict[str, list[Any]] = {
    "hop_length": [HOP],
    "n_fft": [512],
    "preemphasis": [0.97],
    "win_length": [400],
}


def convert(checkpoint: Checkpoint) -> Converted:
    theirs, encoder = checkpoint.config, checkpoint.config["encoder_config"]
    blank = theirs.get("blank_token_id", theirs["pad_token_id"])
    checkpoint.require_values(encoder, _SUPPORTED_ENCODER)
    checkpoint.require_values(checkpoint.preprocessor, _SUPPORTED_FEATURES)
    tokens, merges, tags = read_bpe_tokens(checkpoint, blank)
    vocabulary = build_vocabulary(
        [token.replace("▁", " ") for token in tokens],
        [(left.replace("▁", " "), right.replace("▁", " ")) for left, right in merges],
        tags,
        bounds=" ?[^ ]+",
    )
    config: dict[str, Any] = {
        "features": {
            "filterbank": "nemo",
            "mels": encoder["num_mel_bins"],
            "low_hertz": 0,
            "high_hertz": 8000,
            "normalization": "standard",
        },
        "encoder": {
            "kind": "conformer",
            "layers": encoder["num_hidden_layers"],
            "width": encoder["hidden_size"],
            "sublayers": ("half_feed_forward", "attention", "convolution", "half_feed_forward"),
            "heads": encoder["num_attention_heads"],
            "positions": "relative",
            "feed_forward": encoder["intermediate_size"],
            "activation": encoder["hidden_act"],
            "kernel": encoder["conv_kernel_size"],
            "convolution_norm": "none",
            "norm_after_block": True,
            "norm_at_end": False,
            "stem": "separable",
            "stem_channels": encoder["subsampling_conv_channels"],
            "subsampling": encoder["subsampling_factor"],
            "dropout_per_channel": False,
        },
        "ctc_weight": 1,
        "attention": None,
        "search": SEARCH,
        "languages": _languages(vocabulary),
        "lowest_precision": "int8",
    }
    weights = front_end(encoder["num_mel_bins"]) | _stem(checkpoint, encoder)
    for index in range(encoder["num_hidden_layers"]):
        weights |= _block(checkpoint, f"encoder.blocks.{index}.", f"encoder.layers.{index}.")
    if theirs["model_type"] == "parakeet_ctc":
        return Converted(config, vocabulary, weights | checkpoint.layers("", "", {"ctc.output": "ctc_head"}))

    _check_transducer_settings(checkpoint, blank)
    config["search"] = convert_search(checkpoint)
    config["ctc_weight"] = 0
    config["transducer"] = {
        "predictor": "lstm",
        "layers": theirs["num_decoder_layers"],
        "width": theirs["decoder_hidden_size"],
        "joint_width": theirs["decoder_hidden_size"],
        "activation": theirs["hidden_act"],
        "durations": theirs.get("durations"),
        "blank_always_moves": True,
    }
    return Converted(config, vocabulary, weights | _transducer(checkpoint))


def _check_transducer_settings(checkpoint: Checkpoint, blank_id: int) -> None:
    checkpoint.require_values(checkpoint.config, {"hidden_act": [*ACTIVATIONS], "max_symbols_per_step": [10]})
    checkpoint.require_values(checkpoint.generation, {"decoder_start_token_id": [blank_id]})
    for key in ("suppress_tokens", "begin_suppress_tokens"):
        # The outputs after the vocabulary are a TDT's durations, which the search never emits as tokens.
        if any(token_id < checkpoint.config["vocab_size"] for token_id in checkpoint.generation.get(key, ())):
            checkpoint.require_values(checkpoint.generation, {key: []})


def _languages(vocabulary: Vocabulary) -> tuple[str, ...]:
    """Told by the alphabet, so that a copy of the model in a folder has them too."""
    letters = set(vocabulary.decode(range(len(vocabulary))).lower())
    if {*"ωїħąőāț"} <= letters:
        return EUROPEAN_LANGUAGES
    return ("en",) if b" the" in vocabulary.spellings and all(map(str.isascii, letters)) else ()


def _stem(checkpoint: Checkpoint, encoder: dict[str, Any]) -> Weights:
    names = {"first": "layers.0", "project": "linear"}
    for index in range(encoder["subsampling_factor"].bit_length() - 2):
        names |= {
            f"depthwise.{index}": f"layers.{3 * index + 2}",
            f"pointwise.{index}": f"layers.{3 * index + 3}",
        }
    weights = checkpoint.layers("encoder.stem.", "encoder.subsampling.", names)
    if encoder["scale_input"]:
        for name in ("encoder.stem.project.weight", "encoder.stem.project.bias"):
            weights[name] = weights[name] * encoder["hidden_size"] ** 0.5
    return weights


def _block(checkpoint: Checkpoint, ours: str, theirs: str) -> Weights:
    weights, tensors = checkpoint.layers(ours, theirs, _BLOCK), checkpoint.tensors
    for name, source in (
        ("embed.weight", "relative_k_proj.weight"),
        ("content_bias", "bias_u"),
        ("position_bias", "bias_v"),
    ):
        weights[f"{ours}sublayers.1.relative.{name}"] = tensors[f"{theirs}self_attn.{source}"]

    # BatchNorm becomes part of the convolution before it, so that adapting cannot disturb its statistics.
    scale, shift, mean, variance = (
        tensors[f"{theirs}conv.norm.{name}"] for name in ("weight", "bias", "running_mean", "running_var")
    )
    scale, depthwise = scale / (variance + 1e-5).sqrt(), f"{ours}sublayers.2.depthwise"
    weights[f"{depthwise}.weight"] = weights[f"{depthwise}.weight"] * scale[:, None, None]
    weights[f"{depthwise}.bias"] = (weights[f"{depthwise}.bias"] - mean) * scale + shift
    return weights


def _transducer(checkpoint: Checkpoint) -> Weights:
    names = {
        "from_frame": "encoder_projector",
        "from_prediction": "decoder.decoder_projector",
        "output": "joint.head",
    }
    weights = checkpoint.layers("transducer.", "", names)
    weights["transducer.from_frame.bias"] += weights.pop("transducer.from_prediction.bias")
    weights["transducer.embedding.weight"] = checkpoint.tensors["decoder.embedding.weight"]
    return weights | {
        name.replace("decoder.", "transducer.predictor."): tensor
        for name, tensor in checkpoint.tensors.items()
        if name.startswith("decoder.lstm.")
    }
