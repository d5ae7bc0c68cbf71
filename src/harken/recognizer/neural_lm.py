"""A causal language model from Hugging Face, for rescoring n-best lists."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F

from harken.corpus.batches import Padded, group_by_length
from harken.display import Display
from harken.errors import HarkenError, needing_extra
from harken.files import read_json
from harken.kernels.device import choose_dtype
from harken.model.folder import CONFIG
from harken.pretrained.hub import find_model_directory

_TOKENS_AT_ONCE = 512


class NeuralLm:
    def __init__(self, name: str, device: torch.device, display: Display) -> None:
        with needing_extra("transformers", "A neural language model"):
            import transformers
        folder = find_model_directory(name, _check_is_causal, display)
        _check_is_causal(folder / CONFIG)
        transformers.utils.logging.disable_progress_bar()
        try:
            self._tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
            # Left to the config, the attention could be code that is fetched from the hub.
            loaded: Any = transformers.AutoModelForCausalLM.from_pretrained(
                folder,
                trust_remote_code=False,
                use_safetensors=True,
                attn_implementation="eager",
                dtype=choose_dtype(device),
                output_loading_info=True,
            )
            network, loading_info = loaded
            self._network: Any = network.to(device)
        except Exception as error:  # The library raises many types.
            raise HarkenError(
                f"Cannot open {name} as a language model: {str(error).splitlines()[0]}"
            ) from None
        if missing_keys := loading_info["missing_keys"]:  # transformers gives these random values.
            raise HarkenError(f"{name} is incomplete: its weights lack {min(missing_keys)}.")
        start, end = self._tokenizer.bos_token_id, self._tokenizer.eos_token_id
        self._start = end if start is None else start
        self._known: dict[str, float] = {}

    @torch.inference_mode()
    def log_probs(self, texts: Sequence[str]) -> list[float]:
        """Such a model has read documents, not utterances, so no end is scored."""
        known = {text: self._known[text] for text in texts if text in self._known}
        new = [*dict.fromkeys(text for text in texts if text not in known)]
        longest = getattr(self._network.config, "max_position_embeddings", None)
        # It has seldom seen all capitals, which is how some recognisers write.
        spelled = (
            self._tokenizer.encode(
                text.lower() if text.isupper() else text, add_special_tokens=False, split_special_tokens=True
            )
            for text in new
        )
        tokens = [[self._start, *labels][:longest] for labels in spelled]
        for rows in group_by_length([*map(len, tokens)], _TOKENS_AT_ONCE):
            batch = Padded.of_labels([tokens[row] for row in rows]).to(self._network.device)
            logits = self._network(batch.values, attention_mask=batch.valid(), use_cache=False).logits[:, :-1]
            losses = F.cross_entropy(
                logits.flatten(0, 1).float(), batch.values[:, 1:].flatten(), reduction="none"
            )
            totals = (losses.view(len(rows), -1) * batch.valid()[:, 1:]).sum(dim=1)
            known |= {new[row]: -total for row, total in zip(rows, totals.tolist(), strict=True)}
        # Tuning asks for the same texts again and again.
        self._known = (self._known if len(self._known) < 100_000 else {}) | known
        return [known[text] for text in texts]


def _check_is_causal(path: Path) -> None:
    config = read_json(path)
    if not any(
        str(name).endswith(("ForCausalLM", "LMHeadModel")) for name in config.get("architectures") or ()
    ):
        raise HarkenError(f"{path} does not describe a causal language model, such as distilbert/distilgpt2.")
    if "quantization_config" in config:
        raise HarkenError(
            f"{path} describes a quantised model, whose layers could be fetched code. Give the plain one."
        )
