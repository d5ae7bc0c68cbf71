"""Which searches a model allows, and settling the one that is run."""

from collections.abc import Collection

from harken.errors import HarkenError
from harken.model.config import ModelConfig, SearchConfig, SearchName, share_weights
from harken.model.model import Model
from harken.recognizer.languages import check_language

# Most accurate first. Rescoring takes any two heads.
_HEADS_NEEDED: dict[SearchName, set[str]] = {
    "joint": {"ctc", "attention"},
    "rescore": set(),
    "transducer": {"transducer"},
    "attention": {"attention"},
    "extra": {"extra"},
    "ctc": {"ctc"},
}
BY_LABEL = ("joint", "attention", "extra")  # These searches need the whole utterance.
FRAME_HEADS = ("transducer", "ctc")  # In order of preference, for a first pass or an export.
_AIDED_BEAM = 8
_WEIGHTS_OF_AIDS = {"lm_weight": "lm", "word_bonus": "lm", "hotword_weight": "hotwords"}


def allowed_searches(config: ModelConfig) -> list[SearchName]:
    heads = config.head_weights.keys()
    can_rescore = len(heads) > 1 and not heads.isdisjoint(FRAME_HEADS)
    return [name for name, needed in _HEADS_NEEDED.items() if needed <= heads and (needed or can_rescore)]


def weighs_ctc(config: ModelConfig, search: SearchName | None) -> bool:
    """Whether that search mixes CTC's score with other heads'."""
    return search in ("joint", "rescore") and "ctc" in config.head_weights


def settle_search(config: ModelConfig, aids: Collection[str] = (), /, **changes: object) -> SearchConfig:
    """The model's own search settings with a user's changes, checked, and with the search named."""
    changes = {name: value for name, value in changes.items() if value is not None}
    if "language" in changes:
        changes["language"] = check_language(config, str(changes["language"]))
    for weight, aid in _WEIGHTS_OF_AIDS.items():
        if weight in changes and aid not in aids:
            raise HarkenError(f"--{weight.replace('_', '-')} has no effect without --{aid}.")
    search = config.search.changed(changes)
    allowed = allowed_searches(config)
    if search.chunk is not None:
        allowed = _live_searches(config)
        if changes.get("nbest", 1) != 1:
            raise HarkenError("A stream keeps only the best text at each pause, so it has no n-best list.")
    # A CTC weight that had no effect would mislead, so giving one asks for a search that uses it.
    weighted = [name for name in allowed if weighs_ctc(config, name)]
    preferred = weighted if "ctc_weight" in changes else allowed
    if "length_bonus" in changes and config.search.decode == "rescore":  # Likewise.
        preferred = [name for name in preferred if name in BY_LABEL] or preferred
    name: SearchName = preferred[0] if preferred else "joint"
    if search.decode and ("decode" in changes or search.decode in preferred):
        name = search.decode
    if name not in allowed:
        missing = " or ".join(sorted(_HEADS_NEEDED[name] - config.head_weights.keys())) or "second"
        cause = f"This model has no {missing} head, which {name} search needs"
        if name in allowed_searches(config):
            cause = f"A stream cannot use {name} search, which needs the whole utterance"
        raise HarkenError(f"{cause}. Choose from: {', '.join(allowed)}.")
    if "ctc_weight" in changes and name not in weighted:
        raise HarkenError(f"A CTC weight has no effect on this model's {name} search. Leave it out.")
    if "beam" in changes and "nbest" in changes and search.nbest > search.beam:
        raise HarkenError(f"A beam of {search.beam} cannot give {search.nbest} alternatives. Widen it.")
    beam = 1 if name == "ctc" and search.ctc_best_path and "beam" not in changes else search.beam
    if aids and "beam" not in changes:
        beam = max(beam, _AIDED_BEAM)  # An aid can only choose among the hypotheses that are kept.
    return search.changed({"decode": name, "beam": max(beam, search.nbest)})


def can_stream(config: ModelConfig, decode: str | None = None) -> bool:
    has_head = any(name in config.head_weights for name in FRAME_HEADS)
    return config.encoder.causal and has_head and decode not in BY_LABEL


def _live_searches(config: ModelConfig) -> list[SearchName]:
    remedy = "Train one with --preset streaming."
    if not config.encoder.causal:
        raise HarkenError(f"This model cannot stream: its encoder needs the whole utterance. {remedy}")
    searches: list[SearchName] = [name for name in allowed_searches(config) if name not in BY_LABEL]
    if not searches:
        raise HarkenError(f"This model cannot stream: it has no CTC or transducer head. {remedy}")
    return searches


def describe_search(config: ModelConfig, search: SearchConfig, aids: Collection[str] = ()) -> str:
    parts = [str(search.decode), f"beam {search.beam}"]
    if search.decode == "ctc" and search.beam == 1 and search.chunk is None and not aids:
        parts[1] = "best path"
    if weighs_ctc(config, search.decode):
        parts.append(f"CTC weight {search.ctc_weight:g}")
    described = {
        "lm": f"language model (weight {search.lm_weight:g}, word bonus {search.word_bonus:g})",
        "hotwords": f"hotwords (weight {search.hotword_weight:g})",
    }
    parts += [described.get(aid, aid) for aid in aids]
    if search.language:
        parts.append(f"language {search.language}")
    if search.chunk is not None:
        parts.append(f"live in chunks of {chunk_frames(config, search) * config.frame_seconds:g} s")
    return ", ".join(parts)


def chunk_frames(config: ModelConfig, search: SearchConfig) -> int:
    """The whole encoder frames that fit in the chunk, and at least one."""
    return max(1, int((search.chunk or 0) / config.frame_seconds + 1e-6))


def search_weights(model: Model, search: SearchConfig) -> dict[str, float]:
    """Each head's share of a hypothesis's score, for the heads that have one."""
    names = _HEADS_NEEDED[search.decode or "rescore"] or model.heads.keys()
    names = {*names, "extra"} if search.decode == "joint" else names
    others = [name for name in model.heads if name in names and name != "ctc"]
    ctc_weight = (search.ctc_weight if others else 1) if "ctc" in names else 0
    return share_weights(ctc_weight, others)


def first_pass_head(model: Model, search: SearchConfig) -> str:
    return next(name for name in (search.decode, *FRAME_HEADS) if name in model.heads)
