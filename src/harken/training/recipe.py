"""A recipe: a model's config and everything about how to train it."""

from typing import Literal, Self

from pydantic import Field, model_validator

from harken.audio.augmentation import AugmentationConfig
from harken.kernels.device import Precision
from harken.model.config import ModelConfig
from harken.settings import Settings
from harken.text.vocabulary import VocabularyConfig

# These do not change what is learnt, so a run can be resumed with other values.
HOUSEKEEPING = (
    "training.cache_gigabytes",
    "training.save_seconds",
    "training.most_left_out",
    "training.workers",
)


class TrainingConfig(Settings):
    batch_seconds: float = Field(40, gt=0, le=10_000)  # Audio in a batch, padding included.
    # Whose gradients are added up for one update. A run on several processes starts from their number.
    batches_per_step: int = Field(1, ge=1, le=4096)
    optimizer: Literal["muon", "adamw", "adadelta"] = "muon"
    learning_rate: float = Field(6e-3, gt=0, le=100)
    schedule: Literal["linear", "constant"] = "linear"
    warmup: float = Field(0.1, gt=0, lt=1)  # The share of a linear schedule spent rising.
    weight_decay: float = Field(0.12, ge=0, le=10)
    gradient_clip: float = Field(5, gt=0)
    uniform_init: float | None = Field(None, gt=0)  # Start every weight in ± this; None is torch's own way.
    average: bool = True  # Whether the mean of the last checks' weights competes with the best single one.
    mwer: float = Field(0, ge=0, le=1)  # The share of the run, at its end, spent minimising word errors.
    precision: Precision = "auto"
    cache_gigabytes: float = Field(10, ge=0)
    workers: int | None = Field(None, ge=0, le=64)  # That load batches ahead, for each process.
    # The least time between saves of the state that a run resumes from.
    save_seconds: float = Field(10, ge=0)
    most_left_out: float = Field(0.05, ge=0, le=1)  # The share of the utterances that may be unusable.


class AdaptationConfig(Settings):
    """For a run that starts from a model. What is left open is chosen for the corpus and the machine."""

    vocabulary: Literal["keep", "replace"] | None = None
    layers: int | None = Field(None, ge=0)  # How many of the encoder's are trained, from the top.
    copies: int | None = Field(None, ge=1, le=1000)  # Differently augmented, of the frozen layers' output.


class Recipe(ModelConfig):
    vocabulary: VocabularyConfig = Field(default_factory=VocabularyConfig)
    augmentation: AugmentationConfig = Field(default_factory=AugmentationConfig)
    training: TrainingConfig = Field(default_factory=TrainingConfig)
    adaptation: AdaptationConfig | None = None

    @model_validator(mode="after")
    def _augmentation_suits_the_features(self) -> Self:
        spectral = (
            "speed",
            "frequency_warp",
            "frequency_masks",
            "noise_probability",
            "silence_probability",
            "join_probability",
            "splice_probability",
        )
        for name in spectral if self.features.filterbank == "waveform" else ():
            if getattr(self.augmentation, name):
                raise ValueError(f"augmentation.{name} needs a spectrum, and this model hears the waveform")
        return self
