"""The settings of transformers' `generate` that apply to every autoregressive family."""

from typing import Any

from harken.errors import HarkenError
from harken.pretrained.checkpoint import SEARCH, Checkpoint

# Settings that change token scores in a way that harken's search does not implement, and their no-op values.
_NEUTRAL_VALUES: dict[str, list[Any]] = {
    "bad_words_ids": [],
    "constraints": [],
    "do_sample": [False],
    "dola_layers": [],
    "exponential_decay_length_penalty": [],
    "force_words_ids": [],
    "forced_bos_token_id": [],
    "guidance_scale": [1],
    "min_length": [0],
    "min_new_tokens": [0],
    "no_repeat_ngram_size": [0],
    "num_beam_groups": [1],
    "penalty_alpha": [0],
    "repetition_penalty": [1],
    "sequence_bias": [],
    "stop_strings": [],
    "watermarking_config": [],
}
# Settings for length limits and long recordings. Harken segments the audio itself, and never truncates text.
_SUPERSEDED_KEYS = (
    "compression_ratio_threshold",
    "condition_on_prev_tokens",
    "forced_eos_token_id",
    "logprob_threshold",
    "max_new_tokens",
    "max_time",
    "no_speech_threshold",
    "return_timestamps",
)


def convert_search(checkpoint: Checkpoint, max_token_count: int = 0) -> dict[str, Any]:
    """Return the search settings. `max_token_count` is the decoder's own length limit, if it has one."""
    generation = checkpoint.generation
    beam_size = generation.get("num_beams", 1)
    try:
        checkpoint.require_values(generation, _NEUTRAL_VALUES)
        if beam_size > 1:
            checkpoint.require_values(generation, {"length_penalty": [1]})
    except HarkenError as error:
        raise HarkenError(f"{error} To decode without it, delete that key in a copy of the model.") from None
    superseded = [key for key in _SUPERSEDED_KEYS if generation.get(key)]
    if generation.get("max_length", max_token_count) < max_token_count:
        superseded.append("max_length")
    if superseded:
        checkpoint.notices.append(
            f"Its {', '.join(superseded)} will not be applied: harken segments and times recordings itself."
        )
    return SEARCH | {"beam": beam_size}
