"""wav2vec 2.0 and HuBERT, whose layers come from the transformers library."""

from typing import Annotated, Any, ClassVar, Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from harken.audio.features import HOP
from harken.corpus.batches import Padded
from harken.errors import HarkenError, needing_extra
from harken.model.encoders.base import ALL_LAYERS, Count, Encoder, EncoderConfig, Subsampling
from harken.settings import Settings

Sizes = tuple[Annotated[int, Field(ge=1, le=4096)], ...]


class Architecture(Settings):
    """Under transformers' names. Its other settings are never passed on, since some fetch and run code."""

    model_type: Literal["wav2vec2", "hubert"] = "wav2vec2"
    num_attention_heads: int = Field(12, ge=1, le=64)
    intermediate_size: int = Field(3072, ge=1, le=16_384)
    hidden_act: Literal["gelu", "relu", "silu", "swish"] = "gelu"
    layer_norm_eps: float = 1e-5
    do_stable_layer_norm: bool = False
    feat_extract_norm: Literal["group", "layer"] = "group"
    feat_proj_layer_norm: bool = True
    conv_bias: bool = False
    conv_dim: Sizes = (512,) * 7
    conv_kernel: Sizes = (10, 3, 3, 3, 3, 2, 2)
    conv_stride: Sizes = (5, 2, 2, 2, 2, 2, 2)
    num_conv_pos_embeddings: int = Field(128, ge=1, le=1024)
    num_conv_pos_embedding_groups: int = Field(16, ge=1, le=1024)
    adapter_attn_dim: int | None = Field(None, ge=1, le=1024)

    @model_validator(mode="after")
    def _has_the_usual_frames(self) -> Self:
        usual = Architecture.model_fields
        if (self.conv_kernel, self.conv_stride) != (
            usual["conv_kernel"].default,
            usual["conv_stride"].default,
        ):
            raise ValueError("only wav2vec 2.0's own conv_kernel and conv_stride are supported")
        return self


class Wav2Vec2Config(EncoderConfig):
    kind: Literal["wav2vec2"] = "wav2vec2"
    layers: int = Field(12, ge=1, le=64)
    width: int = Field(768, ge=2, le=4096)
    standardize: bool = True  # The waveform, to zero mean and unit variance.
    dropout: float = Field(0.1, ge=0, lt=1)
    architecture: Architecture = Field(default_factory=Architecture)

    subsampling: ClassVar[Subsampling] = 2  # type: ignore[misc]
    causal: ClassVar[bool] = False  # type: ignore[misc]

    def build(self, input_width: int) -> Encoder:
        if input_width != HOP:
            raise HarkenError("Bad setting: a wav2vec2 encoder needs features.filterbank=waveform.")
        return Wav2Vec2(self)


class Wav2Vec2(Encoder):
    """Each utterance goes through alone, because the first convolution is normalised over all its time."""

    def __init__(self, config: Wav2Vec2Config) -> None:
        super().__init__()
        with needing_extra("transformers", "A wav2vec2 model"):
            from transformers import AutoConfig, AutoModel
        self.config = config
        self.width = config.width
        settings = AutoConfig.for_model(
            **config.architecture.model_dump(),
            num_hidden_layers=config.layers,
            hidden_size=config.width,
            hidden_dropout=config.dropout,
            attention_dropout=0,
            activation_dropout=0,
            mask_time_prob=0,
        )
        self.network: Any = AutoModel.from_config(settings)
        self._norm_is_last = config.architecture.do_stable_layer_norm

    def forward(self, features: Padded, chunk: int | None = None, layers: slice = ALL_LAYERS) -> Padded:
        rows = zip(features.values, features.lengths.tolist(), strict=True)
        encoded = [self._encode(values[:length], layers) for values, length in rows]
        lengths = features.lengths if layers.start else self.output_length(features.lengths)
        return Padded(pad_sequence(encoded, batch_first=True), lengths)

    def above(self, layers: int) -> list[nn.Module]:
        stack = self.network.encoder
        return [*stack.layers[layers:], *([stack.layer_norm] if self._norm_is_last else [])]

    def output_length(self, frames: Count) -> Count:
        return (frames - 1) // 2 * (frames > 0)  # 25 ms windows, 20 ms apart.

    def _encode(self, values: Tensor, layers: slice) -> Tensor:  # (frames, ...) -> (frames, width)
        stack = self.network.encoder
        frames = values[None] if layers.start else self._begin(values.flatten())
        for layer in stack.layers[layers]:
            frames = _first(layer(frames))
        return (stack.layer_norm(frames) if self._norm_is_last and layers.stop is None else frames)[0]

    def _begin(self, samples: Tensor) -> Tensor:
        if self.config.standardize:
            variance, mean = torch.var_mean(samples.float(), correction=0)
            samples = (samples - mean) / (variance + 1e-7).sqrt()
        frames = _first(self.network.feature_projection(self.network.feature_extractor(samples[None]).mT))
        frames = frames + self.network.encoder.pos_conv_embed(frames)
        return frames if self._norm_is_last else self.network.encoder.layer_norm(frames)


def _first(outputs: Tensor | tuple[Tensor, ...]) -> Tensor:
    return outputs[0] if isinstance(outputs, tuple) else outputs
