"""The typed description of a model, as stored in its folder."""

from importlib import import_module
from pkgutil import iter_modules
from typing import Literal, Self

from pydantic import Field, SerializeAsAny, model_validator

from harken.audio.features import FRAMES_PER_SECOND
from harken.corpus.utterance import LONGEST_UTTERANCE_SECONDS
from harken.kernels.device import InferencePrecision
from harken.model import encoders, heads
from harken.model.encoders.adapter import AdapterConfig
from harken.model.encoders.base import EncoderConfig
from harken.model.encoders.conformer import ConformerConfig
from harken.model.front_end import FrontEndConfig
from harken.model.heads.attention import DecoderConfig
from harken.model.heads.base import HeadConfig
from harken.model.heads.transducer import TransducerConfig
from harken.model.heads.transformer_decoder import TransformerDecoderConfig
from harken.settings import Settings

# So that a new file in either package is all that a new kind of part needs.
for package in (encoders, heads):
    for module in iter_modules(package.__path__):
        import_module(f"{package.__name__}.{module.name}")

SearchName = Literal["joint", "ctc", "attention", "transducer", "rescore", "extra"]

OTHER_HEADS = ("attention", "transducer", "extra")  # Than CTC.


def share_weights(ctc_weight: float, others: list[str]) -> dict[str, float]:
    """The other heads share what CTC leaves. A head with no weight is left out."""
    weights = {"ctc": ctc_weight} | {name: (1 - ctc_weight) / len(others) for name in others}
    return {name: weight for name, weight in weights.items() if weight > 0}


class SearchConfig(Settings):
    decode: SearchName | None = None  # None is the most accurate search that the heads allow.
    beam: int = Field(10, ge=1, le=1000)
    nbest: int = Field(1, ge=1, le=1000)
    ctc_weight: float = Field(0.5, ge=0, le=1)
    length_bonus: float = Field(0.1, ge=-10, le=10)  # Added to the log score for each label.
    lm_weight: float = Field(0.5, ge=0, le=10)
    word_bonus: float = Field(1, ge=-20, le=20)  # Added for each word or token that a language model scores.
    hotword_weight: float = Field(1, ge=0, le=10)  # Added for each letter of a hotword.
    end_margin: float | None = Field(1, ge=0)  # For attention alone; see search_by_label.
    ctc_best_path: bool = False  # Whether CTC search ignores `beam` unless the user gives one.
    # Recognise as a stream does, this many seconds at a time.
    chunk: float | None = Field(None, ge=0.01, le=10)
    batch_size: int = Field(32, ge=1, le=4096)
    # A longer recording is cut at pauses. Training sets this from the utterances that it saw.
    piece_seconds: float = Field(30, ge=2, le=2 * LONGEST_UTTERANCE_SECONDS)
    # Whether to leave out what the voice detector takes for no speech. Training sets this too.
    vad: bool = False
    # Where that has doubts the model decides: by its label for no speech, or else by its words' mean.
    least_confidence: float = Field(0, ge=0, le=1)
    language: str | None = None


class ModelConfig(Settings):
    features: FrontEndConfig = Field(default_factory=FrontEndConfig)
    encoder: SerializeAsAny[EncoderConfig] = Field(default_factory=ConformerConfig)
    adapter: AdapterConfig | None = None
    ctc_weight: float = Field(0.3, ge=0, le=1)  # The paper's λ.
    attention: SerializeAsAny[DecoderConfig] | None = Field(default_factory=TransformerDecoderConfig)
    transducer: TransducerConfig | None = None
    # Only a model that has one stores this, so the others keep their format.
    extra: SerializeAsAny[HeadConfig] | None = Field(None, exclude_if=lambda head: head is None)
    search: SearchConfig = Field(default_factory=SearchConfig)
    languages: tuple[str, ...] = ()  # The codes of those that it is known to speak.
    lowest_precision: InferencePrecision = "float32"  # That it is run in unless the user says otherwise.

    @property
    def upsampling(self) -> int:
        return self.adapter.upsampling if self.adapter else 1

    @property
    def frame_seconds(self) -> float:
        """The time from one of the heads' frames to the next."""
        return self.encoder.subsampling / self.upsampling / FRAMES_PER_SECOND

    @property
    def longest_seconds(self) -> float:
        """Of one utterance."""
        window = self.features.window
        return window / FRAMES_PER_SECOND if window else LONGEST_UTTERANCE_SECONDS

    @property
    def head_weights(self) -> dict[str, float]:
        """The heads to build, and the weight of each one's loss."""
        others = [name for name in OTHER_HEADS if getattr(self, name)]
        return share_weights(self.ctc_weight, others)

    @model_validator(mode="after")
    def _weight_has_a_head(self) -> Self:
        if self.head_weights.keys() <= {"ctc"} and self.ctc_weight < 1:
            raise ValueError("this leaves no head but CTC, so also give --ctc-weight 1")
        return self

    @model_validator(mode="after")
    def _front_end_suits_the_encoder(self) -> Self:
        if self.encoder.causal and (
            self.features.normalization not in ("corpus", "running") or self.features.normalize_peak
        ):
            raise ValueError(
                "a causal encoder cannot wait for the whole utterance: start from the streaming preset,"
                " or set features.normalization=running and features.normalize_peak=false"
            )
        if self.encoder.causal and (self.features.filterbank != "kaldi" or self.adapter):
            raise ValueError("a causal encoder needs features.filterbank=kaldi and no adapter")
        table = None
        if isinstance(self.encoder, ConformerConfig) and self.encoder.positions == "table":
            table = self.encoder.table_frames * self.encoder.subsampling
        if self.features.window != table:
            raise ValueError("features.window goes with encoder.positions=table, and must fill that table")
        if table and self.search.piece_seconds > self.longest_seconds:
            raise ValueError(f"search.piece_seconds is at most {self.longest_seconds:g} for this encoder")
        return self
