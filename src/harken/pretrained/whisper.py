"""OpenAI's Whisper: a Transformer on 30 s of audio, whose decoder reads a prompt."""

import math
from typing import Any

import torch

from harken.audio.features import HOP
from harken.model.layers import ACTIVATIONS
from harken.pretrained.checkpoint import Checkpoint, Converted, Weights, front_end
from harken.pretrained.generation import convert_search
from harken.pretrained.tokenizer_files import build_vocabulary, read_bpe_tokens
from harken.pretrained.whisper_prompt import convert_prompt, get_eos_token_id

_QUERIES_KEYS_VALUES = ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"]
_ENCODER_LAYER: dict[str, str | list[str]] = {
    "norms.0": "self_attn_layer_norm",
    "sublayers.0.expand": _QUERIES_KEYS_VALUES,
    "sublayers.0.project": "self_attn.out_proj",
    "norms.1": "final_layer_norm",
    "sublayers.1.expand": "fc1",
    "sublayers.1.project": "fc2",
}
_DECODER_LAYER: dict[str, str | list[str]] = {
    "norms.0": "self_attn_layer_norm",
    "self_expand": _QUERIES_KEYS_VALUES,
    "self_project": "self_attn.out_proj",
    "norms.1": "encoder_attn_layer_norm",
    "frame_query": "encoder_attn.q_proj",
    "frame_project": "encoder_attn.out_proj",
    "norms.2": "final_layer_norm",
    "feed_forward.expand": "fc1",
    "feed_forward.project": "fc2",
}
_SUPPORTED_CONFIG: dict[str, list[Any]] = {"activation_function": [*ACTIVATIONS], "scale_embedding": [False]}
_SUPPORTED_FEATURES: dict[str, list[Any]] = {
    "dither": [0],
    "hop_length": [HOP],
    "n_fft": [400],
    "padding_side": ["right"],
    "padding_value": [0],
}


def convert(checkpoint: Checkpoint) -> Converted:
    theirs = checkpoint.config
    width, frames = theirs["d_model"], theirs["max_source_positions"]
    checkpoint.require_values(theirs, _SUPPORTED_CONFIG)
    checkpoint.require_values(checkpoint.preprocessor, _SUPPORTED_FEATURES)
    tokens, merges, tags = read_bpe_tokens(checkpoint, get_eos_token_id(checkpoint), is_byte_level=True)
    prompt, languages, default_language = convert_prompt(checkpoint, tokens)
    weights = _weights(checkpoint)
    search = convert_search(checkpoint, theirs["max_target_positions"]) | {
        "length_bonus": 0,
        "end_margin": 0,
        "hotword_weight": 0.5,
        "piece_seconds": frames / 50,
        "language": default_language,
    }
    config = {
        "features": {
            "filterbank": "whisper",
            "mels": theirs["num_mel_bins"],
            "low_hertz": 0,
            "high_hertz": 8000,
            "normalization": "range",
            "window": 2 * frames,
        },
        "encoder": {
            "kind": "conformer",
            "layers": theirs["encoder_layers"],
            "width": width,
            "sublayers": ("attention", "feed_forward"),
            "heads": theirs["encoder_attention_heads"],
            "positions": "table",
            "table_frames": frames,
            "feed_forward": theirs["encoder_ffn_dim"],
            "activation": theirs["activation_function"],
            "stem": "temporal",
            "stem_channels": width,
            "subsampling": 2,
            "dropout": 0,
        },
        "ctc_weight": 0,
        "attention": {
            "kind": "transformer",
            "layers": theirs["decoder_layers"],
            "width": width,
            "heads": theirs["decoder_attention_heads"],
            "feed_forward": theirs["decoder_ffn_dim"],
            "activation": theirs["activation_function"],
            "frame_positions": False,
            "learned_positions": theirs["max_target_positions"],
            "tied": "attention.decoder.output.weight" not in weights,
            "hears_padding": True,
            "alignment_heads": _alignment_heads(checkpoint),
            "prompt": prompt,
        },
        "search": search,
        "languages": languages,
        "lowest_precision": "int8",
    }
    return Converted(config, build_vocabulary(tokens, merges, tags, bounds="bytes"), weights)


def _alignment_heads(checkpoint: Checkpoint) -> list[tuple[int, int]]:
    """Those that were picked for the model, if it still has them; else the upper half of the layers."""
    layers, heads = checkpoint.config["decoder_layers"], checkpoint.config["decoder_attention_heads"]
    configured = checkpoint.generation.get("alignment_heads", ())
    picked = [(layer, head) for layer, head in configured if layer < layers and head < heads]
    return picked or [(layer, head) for layer in range(layers // 2, layers) for head in range(heads)]


def _weights(checkpoint: Checkpoint) -> Weights:
    theirs, tensors = checkpoint.config, checkpoint.tensors
    if "encoder.conv1.weight" in tensors:  # Saved from WhisperModel, which has no prefix.
        tensors |= {f"model.{name}": tensor for name, tensor in tensors.items()}
    # Whisper scales its base-10 logarithms as (x + 4) / 4.
    weights = front_end(theirs["num_mel_bins"], mean=-4 * math.log(10), spread=4 * math.log(10))
    stem = {"stem.first": "conv1", "stem.second": "conv2", "norm": "layer_norm"}
    weights |= checkpoint.layers("encoder.", "model.encoder.", stem)
    weights |= checkpoint.layers("attention.decoder.", "model.decoder.", {"norm": "layer_norm"})
    weights["encoder.positions"] = tensors["model.encoder.embed_positions.weight"]
    weights["attention.decoder.positions"] = tensors["model.decoder.embed_positions.weight"]
    weights |= _convert_token_matrices(checkpoint)
    for index in range(theirs["encoder_layers"]):
        weights |= checkpoint.layers(
            f"encoder.blocks.{index}.", f"model.encoder.layers.{index}.", _ENCODER_LAYER
        )
    for index in range(theirs["decoder_layers"]):
        layer, memory = f"model.decoder.layers.{index}.", ["encoder_attn.k_proj", "encoder_attn.v_proj"]
        weights |= checkpoint.layers(f"attention.decoder.layers.{index}.", layer, _DECODER_LAYER)
        weights |= checkpoint.layers("attention.decoder.", layer, {f"remember.{index}": memory})
    return weights


def _convert_token_matrices(checkpoint: Checkpoint) -> Weights:
    """Return the token embedding, and the output layer unless it is tied to the embedding.

    As in transformers, two stored matrices that differ are untied even if `tie_word_embeddings` is set.
    """
    tensors = checkpoint.tensors
    embedding_name, output_name = "model.decoder.embed_tokens.weight", "proj_out.weight"
    if checkpoint.config.get("tie_word_embeddings", True):  # Only one of the two may be stored.
        if output_name not in tensors:
            output_name = embedding_name
        elif embedding_name not in tensors:
            embedding_name = output_name
    weights = {"attention.decoder.embedding.weight": tensors[embedding_name]}
    if output_name != embedding_name and not torch.equal(tensors[output_name], tensors[embedding_name]):
        weights |= checkpoint.layers("attention.decoder.", "", {"output": "proj_out"})
    return weights
