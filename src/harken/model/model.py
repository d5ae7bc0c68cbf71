"""A model: a front end, an encoder, a vocabulary, and named heads with loss weights."""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from harken.corpus.batches import Padded
from harken.kernels.device import InferencePrecision, choose_dtype
from harken.kernels.int8 import use_int8
from harken.kernels.process import tune_process_for_inference
from harken.model.config import ModelConfig
from harken.model.encoders.base import ALL_LAYERS
from harken.model.front_end import FrontEnd
from harken.model.heads.attention import AttentionHead
from harken.model.heads.base import Head, LabelHead
from harken.model.heads.ctc import CtcHead
from harken.model.heads.transducer import TransducerHead
from harken.model.heads.transformer_decoder import TransformerDecoder
from harken.text.vocabulary import Vocabulary


class Model(nn.Module):
    def __init__(self, config: ModelConfig, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.config = config
        self.vocabulary = vocabulary
        self.front_end = FrontEnd(config.features, config.encoder.causal)
        self.encoder = config.encoder.build(self.front_end.width)

        self.adapter = config.adapter.build(self.encoder.width) if config.adapter else None
        self.frozen_layers = 0  # See `freeze`.

        shape, blank = ((self.adapter or self.encoder).width, len(vocabulary)), vocabulary.blank
        self.heads: dict[str, Head] = {}
        if "ctc" in config.head_weights:
            self.heads["ctc"] = self.ctc = CtcHead(*shape, blank)
        if config.attention and "attention" in config.head_weights:
            language = config.search.language
            self.heads["attention"] = self.attention = AttentionHead(
                config.attention, *shape, blank, language
            )
        if config.transducer and "transducer" in config.head_weights:
            self.heads["transducer"] = self.transducer = TransducerHead(config.transducer, *shape, blank)
        if config.extra and "extra" in config.head_weights:
            self.heads["extra"] = self.extra = config.extra.build(*shape, blank)

    @classmethod
    def outline(cls, config: ModelConfig, vocabulary: Vocabulary) -> Self:
        """A model whose weights have shapes and no memory."""
        with torch.device("meta"), _NoInitialValues():
            return cls(config, vocabulary).eval()

    @classmethod
    def of(cls, config: ModelConfig, vocabulary: Vocabulary, weights: Mapping[str, Tensor]) -> Self:
        """A model that uses these very tensors. Raises RuntimeError if they do not fit."""
        model = cls.outline(config, vocabulary)
        model.load_state_dict(weights, assign=True)
        return model

    def in_precision(self, precision: InferencePrecision) -> Model:
        """A twin for inference only. It changes the encoder and any Transformer decoder."""
        if precision == "float32":
            return self
        twin = Model.of(self.config, self.vocabulary, self.state_dict()).requires_grad_(False)
        decoder = twin.attention.decoder if "attention" in twin.heads else None
        parts = [twin.encoder, decoder] if isinstance(decoder, TransformerDecoder) else [twin.encoder]
        if precision == "int8":
            use_int8(twin.encoder)
            if isinstance(decoder, TransformerDecoder):
                decoder.use_int8()
        if precision == "bfloat16" or choose_dtype(self.device) == torch.bfloat16:
            nn.ModuleList(parts).bfloat16()
        # A tensor that is still a view of the weights' file would keep all of that file mapped.
        for tensor in twin.state_dict(keep_vars=True).values():
            tensor.data = tensor.data.clone()
        tune_process_for_inference()
        return twin

    def freeze(self, layers: int) -> None:
        """Leave the encoder's first layers out of training, which then starts from their output."""
        self.frozen_layers = layers
        self.encoder.requires_grad_(layers == 0)
        for module in self.encoder.above(layers):
            module.requires_grad_()

    @property
    def device(self) -> torch.device:
        return self.front_end.mean.device

    @property
    def encoder_dtype(self) -> torch.dtype:
        return next(self.encoder.parameters()).dtype

    def encode(self, features: Padded, layers: slice = ALL_LAYERS) -> Padded:
        """(batch, frames, mels) -> (batch, fewer frames, width), or the part of that way in `layers`."""
        features, dtype = features.to(self.device), self.encoder_dtype
        values, lengths = features if layers.start else self.front_end(features)
        values, lengths = self.encoder(Padded(values.to(dtype), lengths), layers=layers)
        if dtype == torch.bfloat16:
            values = values.float()
        encoded = Padded(values, lengths)
        return self.adapter(encoded) if self.adapter and layers.stop is None else encoded

    def start(self, streams: int) -> list[Tensor]:
        """A causal model's state for new streams, each tensor with a row per stream."""
        return [*self.front_end.start(streams), *self.encoder.start(streams)]

    def encode_chunk(self, features: Padded, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        level, history, *of_encoder = state
        normalized, of_front_end = self.front_end.step(features, [level, history])
        frames, of_encoder = self.encoder.step(normalized.to(self.encoder_dtype), of_encoder)
        return frames.float(), [*of_front_end, *of_encoder]

    def encode_unfrozen(self, inputs: Padded) -> Padded:
        return self.encode(inputs, slice(self.frozen_layers, None))

    def heads_in(self, language: str | None) -> dict[str, Head]:
        prompted = {"attention": self.attention.in_language(language)} if "attention" in self.heads else {}
        return self.heads | prompted

    def label_heads(self, language: str | None) -> dict[str, LabelHead]:
        return {name: head for name, head in self.heads_in(language).items() if isinstance(head, LabelHead)}

    @property
    def detects_language(self) -> bool:
        return "attention" in self.heads and bool(self.attention.prompt.languages)

    def output_length(self, frames: int) -> int:
        """How many frames the heads get from this many feature frames."""
        features = self.config.features
        frames = min(frames + features.tail, features.window or sys.maxsize) if frames else 0
        return self.encoder.output_length(frames) * self.config.upsampling

    def losses(self, encoded: Padded, texts: Padded) -> dict[str, Tensor]:
        """Each head's loss, summed over the batch."""
        texts = texts.to(self.device)
        return {name: head.loss(encoded, texts).sum() for name, head in self.heads.items()}

    def total_loss(self, losses: dict[str, Tensor]) -> Tensor:
        weighted = [weight * losses[name] for name, weight in self.config.head_weights.items()]
        return torch.stack(weighted).sum(dim=0)

    def frames_needed(self, labels: Sequence[int]) -> int:
        """The fewest encoder frames from which every head can spell the labels."""
        by_search = -(-len(labels) // self.most_labels_per_frame)
        return max(1, by_search, *(head.frames_needed(labels) for head in self.heads.values()))

    @property
    def most_labels_per_frame(self) -> int:
        """Search stops a runaway text here, which allows at least 25 labels a second."""
        return max(1, self.config.encoder.subsampling // self.config.upsampling // 4)


class _NoInitialValues(torch.overrides.TorchFunctionMode):
    """Drawing normal values for a tensor without memory would spend seconds importing torch's compiler."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if getattr(function, "__name__", "") == "normal_":
            return args[0] if args else (kwargs or {})["tensor"]
        return function(*args, **(kwargs or {}))
