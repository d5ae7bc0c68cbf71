"""Describing a harken model to ESPnet, so that both sides time the same network."""

from typing import Any

import torch
from torch import Tensor

from harken.model.config import ModelConfig
from harken.model.model import Model


def conformer_settings(layers: int, width: int, decoder_layers: int) -> dict[str, Any]:
    """Changes to a preset that give ESPnet's Conformer, layer for layer."""
    sizes = {"width": width, "heads": 4, "feed_forward": 4 * width, "dropout": 0.1}
    return {
        "features.mels": 80,
        "vocabulary.units": "characters",
        "ctc_weight": 0.3,
        "encoder": sizes
        | {
            "layers": layers,
            "sublayers": ["half_feed_forward", "attention", "convolution", "half_feed_forward"],
            "positions": "relative",
            "kernel": 15,
            "convolution_norm": "batch",
            "norm_after_block": True,
            "stem_channels": width,
            "subsampling": 4,
            "dropout_per_channel": False,
        },
        "attention": sizes | {"layers": decoder_layers, "frame_positions": False},
    }


def espnet_config(model: Model, from_audio: bool = False) -> dict[str, Any]:
    """ESPnet wants labels of its own for unknown and for start and end.

    It has no Δ features, so from audio it takes as many mels instead.
    """
    config, tokenizer = model.config, model.vocabulary.tokenizer
    tokens = [tokenizer.id_to_token(label) for label in range(len(model.vocabulary))]
    return {
        "token_list": [*tokens, "<unk>", "<sos/eos>"],
        "token_type": "char",
        "input_size": None if from_audio else model.front_end.width,
        "frontend_conf": {"n_mels": model.front_end.width, "win_length": 400, "hop_length": 160},
        "normalize": "utterance_mvn" if from_audio else None,
        "model_conf": {"ctc_weight": config.ctc_weight, "lsm_weight": config.attention.label_smoothing},
        **(_lstm_config(config) if config.encoder.kind == "lstm" else _conformer_config(config)),
    }


def _lstm_config(config: ModelConfig) -> dict[str, Any]:
    width = config.encoder.width
    return {
        "encoder": "rnn",
        # ESPnet drops frames after a layer and harken before one, so these are the same top two layers.
        "encoder_conf": {
            "num_layers": 4,
            "hidden_size": width,
            "output_size": width,
            "subsample": [1, 2, 2, 1],
        },
        "decoder": "rnn",
        "decoder_conf": {"hidden_size": config.attention.width, "context_residual": True},
    }


def _conformer_config(config: ModelConfig) -> dict[str, Any]:
    encoder = config.encoder
    sizes = {"attention_heads": encoder.heads, "linear_units": encoder.feed_forward}
    return {
        "encoder": "conformer",
        "encoder_conf": sizes
        | {
            "num_blocks": encoder.layers,
            "output_size": encoder.width,
            "macaron_style": True,
            "rel_pos_type": "latest",
            "cnn_module_kernel": encoder.kernel,
            "positional_dropout_rate": 0.0,  # Harken has none there.
        },
        "decoder": "transformer",
        "decoder_conf": sizes | {"num_blocks": config.attention.layers},
    }


def espnet_weights(model: Model) -> dict[str, Tensor]:
    """The weights of a model made with `conformer_settings`, under ESPnet's names."""
    ours, theirs = model.state_dict(), {}
    width = model.encoder.width

    def copy(source: str, *targets: str) -> None:
        """Copy a module. Several targets take equal slices of a layer that harken keeps as one."""
        for name in (name for name in ours if name.startswith(f"{source}.")):
            parts = ours[name].chunk(len(targets)) if len(targets) > 1 else [ours[name]]
            theirs.update(
                {target + name[len(source) :]: part for target, part in zip(targets, parts, strict=True)}
            )

    def copy_feed_forward(source: str, target: str) -> None:
        copy(f"{source}.expand", f"{target}.w_1")
        copy(f"{source}.project", f"{target}.w_2")

    copy("encoder.stem.convolutions.0", "encoder.embed.conv.0")
    copy("encoder.stem.convolutions.1", "encoder.embed.conv.2")
    # ESPnet flattens channels first, and multiplies both embeddings by the root of the width.
    projection = ours["encoder.stem.project.weight"].unflatten(1, (-1, width)).mT.flatten(1)
    theirs["encoder.embed.out.weight"] = projection / width**0.5
    theirs["encoder.embed.out.bias"] = ours["encoder.stem.project.bias"] / width**0.5
    for index in range(model.config.encoder.layers):
        block, layer = f"encoder.blocks.{index}", f"encoder.encoders.{index}"
        for place, norm in enumerate(("ff_macaron", "mha", "conv", "ff")):
            copy(f"{block}.norms.{place}", f"{layer}.norm_{norm}")
        copy(f"{block}.norm", f"{layer}.norm_final")
        copy_feed_forward(f"{block}.sublayers.0", f"{layer}.feed_forward_macaron")
        copy_feed_forward(f"{block}.sublayers.3", f"{layer}.feed_forward")
        source, target = f"{block}.sublayers.1", f"{layer}.self_attn"
        copy(f"{source}.expand", *(f"{target}.linear_{part}" for part in "qkv"))
        copy(f"{source}.project", f"{target}.linear_out")
        copy(f"{source}.relative.embed", f"{target}.linear_pos")
        theirs[f"{target}.pos_bias_u"] = ours[f"{source}.relative.content_bias"]
        theirs[f"{target}.pos_bias_v"] = ours[f"{source}.relative.position_bias"]
        source, target = f"{block}.sublayers.2", f"{layer}.conv_module"
        copy(f"{source}.expand", f"{target}.pointwise_conv1")
        copy(f"{source}.depthwise", f"{target}.depthwise_conv")
        copy(f"{source}.norm", f"{target}.norm")
        copy(f"{source}.project", f"{target}.pointwise_conv2")
    copy("encoder.norm", "encoder.after_norm")

    for index in range(model.config.attention.layers):
        source, layer = f"attention.decoder.layers.{index}", f"decoder.decoders.{index}"
        for place in range(3):
            copy(f"{source}.norms.{place}", f"{layer}.norm{place + 1}")
        copy(f"{source}.self_expand", *(f"{layer}.self_attn.linear_{part}" for part in "qkv"))
        copy(f"{source}.self_project", f"{layer}.self_attn.linear_out")
        copy(f"{source}.frame_query", f"{layer}.src_attn.linear_q")
        copy(f"attention.decoder.remember.{index}", *(f"{layer}.src_attn.linear_{part}" for part in "kv"))
        copy(f"{source}.frame_project", f"{layer}.src_attn.linear_out")
        copy_feed_forward(f"{source}.feed_forward", f"{layer}.feed_forward")
    copy("attention.decoder.norm", "decoder.after_norm")

    # Both extra labels start as copies of the blank; a very low bias then rules out those a head never uses.
    copy("attention.decoder.embedding", "decoder.embed.0")
    copy("attention.decoder.output", "decoder.output_layer")
    copy("ctc.output", "ctc.ctc_lo")
    for name in [name for name in theirs if name.startswith(("decoder.embed", "decoder.output", "ctc."))]:
        theirs[name] = torch.cat([theirs[name], theirs[name][[0, 0]]])
    theirs["decoder.embed.0.weight"] /= width**0.5
    theirs["decoder.output_layer.bias"][[0, -2]] = -1e4
    theirs["ctc.ctc_lo.bias"][[-2, -1]] = -1e4
    return theirs
