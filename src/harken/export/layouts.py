"""Which of sherpa-onnx's layouts a model goes into, and the files that make it up."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import nn

from harken.audio.features import FRAMES_PER_SECOND, FeatureConfig
from harken.errors import HarkenError
from harken.export import graphs
from harken.model.config import ModelConfig
from harken.model.model import Model
from harken.recognizer.search_settings import FRAME_HEADS, chunk_frames
from harken.recognizer.stream import DEFAULT_CHUNK_SECONDS
from harken.text.phones import PhoneVocabulary


class Input(NamedTuple):
    name: str
    shape: tuple[int | str, ...]  # A name is a size that is free.
    dtype: torch.dtype = torch.float32


@dataclass(frozen=True)
class Graph:
    module: nn.Module
    inputs: list[Input]
    metadata: Mapping[str, object] = field(default_factory=dict)


@dataclass(frozen=True)
class Layout:
    description: str
    head: str
    order: list[int]  # Our label for each of sherpa-onnx's.
    graphs: dict[str, Graph]  # By the name of the loader's argument.
    loader: str  # In sherpa-onnx's Python interface.
    arguments: dict[str, Any]  # Its others.
    chunk: float | None = None  # In seconds, if it streams.
    closing_seconds: float = 0  # Of silence that must follow a stream.


def choose_layout(model: Model, head: str | None, offline: bool, chunk: float | None) -> Layout:
    config = model.config
    if head not in (None, *FRAME_HEADS):
        raise HarkenError(f"--head is {' or '.join(FRAME_HEADS)}, not {head!r}.")
    causes = [] if (cause := _obstacle(model)) is None else [cause]
    for name in () if causes else [head] if head else FRAME_HEADS:
        if (cause := _head_obstacle(config, name)) is None:
            break
        causes.append(cause)
    else:
        raise HarkenError(f"This model cannot be exported: {', and '.join(causes)}.")
    if chunk is not None and (offline or not config.encoder.causal):
        raise HarkenError("--chunk is for a streaming export, which needs a model from --preset streaming.")
    labels, blank = [*range(len(model.vocabulary))], model.vocabulary.blank
    if config.features.filterbank == "nemo":
        return _nemo(model, name, sorted(labels, key=lambda label: label == blank))
    if config.encoder.causal and not offline:
        return _streaming(model, name, labels, chunk or config.search.chunk or DEFAULT_CHUNK_SECONDS)
    return _offline(model, name, labels)


def _obstacle(model: Model) -> str | None:
    features, usual = model.config.features, FeatureConfig()
    if features.filterbank not in ("kaldi", "nemo") or features.window:
        return "harken exports its own encoders and Parakeet's, and not Whisper's or wav2vec2's"
    if isinstance(model.vocabulary, PhoneVocabulary):
        return "it spells phones, and sherpa-onnx would not have its lexicon to make words of them"
    if features.filterbank == "kaldi" and (features.low_hertz, features.high_hertz) != (
        usual.low_hertz,
        usual.high_hertz,
    ):
        return "sherpa-onnx computes features from 20 to 7,600 Hz only"
    if features.normalize_peak and features.normalization not in ("utterance", "standard"):
        return "it needs features.normalize_peak, and an exported model never sees the waveform"
    return None


def _head_obstacle(config: ModelConfig, head: str) -> str | None:
    if head not in config.head_weights:
        return f"it has no {head} head"
    if head == "ctc" or (transducer := config.transducer) is None:
        return None
    durations = transducer.durations
    if config.features.filterbank == "nemo":
        if transducer.predictor != "lstm" or durations not in (None, tuple(range(len(durations or ())))):
            return "the NeMo layout needs a transducer with an LSTM predictor, and any durations from 0 up"
    elif transducer.predictor != "stateless" or durations not in (None, (1,)):
        return "the icefall layouts need a transducer with a stateless predictor and no choice of durations"
    return None


def _offline(model: Model, head: str, order: list[int]) -> Layout:
    mels = model.config.features.mels
    inputs = [Input("features", ("batch", "frames", mels)), Input("lengths", ("batch",), torch.int64)]
    kind = {
        "model_type": "zipformer2_ctc" if head == "ctc" else "conformer",
        "subsampling_factor": _stride(model),
    }
    parts = _with_icefall_head(Graph(graphs.Encoder(model, head, order), inputs, kind), model, head, order)
    loader = f"OfflineRecognizer.from_{'zipformer_ctc' if head == 'ctc' else 'transducer'}"
    return Layout(f"icefall's offline {head}", head, order, parts, loader, {"feature_dim": mels})


def _streaming(model: Model, head: str, order: list[int], seconds: float) -> Layout:
    config, encoder = model.config, graphs.ChunkEncoder(model, head, order)
    frames = chunk_frames(config, config.search.changed({"chunk": seconds})) * config.encoder.subsampling
    size = sum(encoder.sizes)
    # sherpa-onnx makes the states from these sizes. Each is as small as can be, but the one that holds ours.
    if head == "transducer":
        sizes: dict[str, object] = {"model_type": "lstm", "d_model": size, "rnn_hidden_size": 1}
        unused = [Input("unused", (1, "batch", 1))]
    else:
        sizes = {
            "model_type": "zipformer2",
            "query_head_dims": size,
            "encoder_dims": 4,
            "cnn_module_kernels": 3,
        }
        sizes |= dict.fromkeys(("left_context_len", "num_heads", "value_head_dims"), 1)
        shapes: list[tuple[int | str, ...]] = [
            (1, "batch", 1, 3),
            *[(1, "batch", 1)] * 2,
            *[("batch", 4, 1)] * 2,
        ]
        unused = [
            Input(f"unused_{place}", shape) for place, shape in enumerate([*shapes, ("batch", 128, 3, 19)])
        ]
        unused.append(Input("unused_count", ("batch",), torch.int64))
    inputs = [
        Input("features", ("batch", frames, config.features.mels)),
        Input("state", (1, "batch", size)),
        *unused,
    ]
    metadata = sizes | {"num_encoder_layers": 1, "T": frames, "decode_chunk_len": frames}
    return Layout(
        f"icefall's streaming {head}",
        head,
        order,
        _with_icefall_head(Graph(encoder, inputs, metadata), model, head, order),
        f"OnlineRecognizer.from_{'zipformer2_ctc' if head == 'ctc' else 'transducer'}",
        {"feature_dim": config.features.mels},
        frames / FRAMES_PER_SECOND,
        (frames + config.features.tail + 2) / FRAMES_PER_SECOND,
    )


def _with_icefall_head(encoder: Graph, model: Model, head: str, order: list[int]) -> dict[str, Graph]:
    if head == "ctc" or (config := model.config.transducer) is None:
        return {"model": encoder}
    labels, width = Input("labels", ("batch", config.context), torch.int64), ("batch", config.joint_width)
    sizes = {"vocab_size": len(order), "context_size": config.context}
    return {
        "encoder": encoder,
        "decoder": Graph(graphs.StatelessPredictor(model, head, order), [labels], sizes),
        "joiner": Graph(
            graphs.Joiner(model, head, order), [Input("frames", width), Input("predictions", width)]
        ),
    }


def _nemo(model: Model, head: str, order: list[int]) -> Layout:
    mels, config = model.config.features.mels, model.config.transducer
    inputs = [Input("features", ("batch", mels, "frames")), Input("lengths", ("batch",), torch.int64)]
    metadata: dict[str, object] = {
        "subsampling_factor": _stride(model),
        "normalize_type": "NA",
        "feat_dim": mels,
    }
    encoder = graphs.NemoEncoder(model, head, order)
    if head == "ctc" or config is None:
        metadata |= {"model_type": "EncDecCTCModelBPE", "vocab_size": len(order)}
        parts = {"model": Graph(encoder, inputs, metadata)}
        return Layout(
            "NeMo's ctc", head, order, parts, "OfflineRecognizer.from_nemo_ctc", {"feature_dim": mels}
        )
    metadata |= {
        "model_type": "EncDecRNNTBPEModel",
        "vocab_size": len(order) - 1,
        "is_tdt": int(bool(config.durations)),
    }
    metadata |= {"pred_rnn_layers": config.layers, "pred_hidden": config.width}
    state, width = (config.layers, "batch", config.width), ("batch", config.joint_width, 1)
    history = [Input("labels", ("batch", 1), torch.int32), Input("counts", ("batch",), torch.int32)]
    parts = {
        "encoder": Graph(encoder, inputs, metadata),
        "decoder": Graph(
            graphs.NemoPredictor(model, head, order),
            [*history, Input("outputs", state), Input("cells", state)],
        ),
        "joiner": Graph(
            graphs.Joiner(model, head, order), [Input("frames", width), Input("predictions", width)]
        ),
    }
    arguments = {"feature_dim": mels, "model_type": "nemo_transducer"}
    return Layout("NeMo's transducer", head, order, parts, "OfflineRecognizer.from_transducer", arguments)


def _stride(model: Model) -> int:
    """Feature frames to each of the head's."""
    return max(1, model.config.encoder.subsampling // model.config.upsampling)
