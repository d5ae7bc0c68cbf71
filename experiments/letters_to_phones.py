"""Joint CTC-attention on something other than audio: from a word's letters to its phones.

The heads and the search are those that recognise speech. Only the encoder is new.
"""

import argparse
import random
import re
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import nn

from harken.corpus.batches import Padded
from harken.display import Display
from harken.model.encoders.lstm import LstmEncoderConfig
from harken.model.heads.attention import AttentionHead
from harken.model.heads.ctc import CtcHead
from harken.model.heads.lstm_decoder import LstmDecoderConfig
from harken.search.label_clock import search_by_label
from harken.text.error_rates import word_error_rate
from harken.text.word_lists import read_lexicon

BLANK, WIDTH, BATCH, MOST_TESTED = 0, 96, 64, 1000
FRAMES_PER_LETTER = 2  # CTC needs a frame for each phone, and an x has two.


class Pronouncer(nn.Module):
    def __init__(self, letters: Sequence[str], phones: Sequence[str]) -> None:
        super().__init__()
        self.letters, self.phones = letters, ["", *phones]
        self.embedding = nn.Embedding(len(letters), WIDTH)
        self.encoder = LstmEncoderConfig(layers=1, width=WIDTH, subsampling=1).build(WIDTH)
        self.ctc = CtcHead(WIDTH, len(self.phones), BLANK)
        config = LstmDecoderConfig(width=WIDTH, scoring_width=WIDTH // 2, location_reach=3)
        self.attention = AttentionHead(config, WIDTH, len(self.phones), BLANK)

    def encode(self, words: Sequence[str]) -> Padded:
        letters, lengths = Padded.of_labels([[*map(self.letters.index, word)] for word in words])
        frames = self.embedding(letters).repeat_interleave(FRAMES_PER_LETTER, dim=1)
        return self.encoder(Padded(frames, FRAMES_PER_LETTER * lengths))

    def loss(self, words: Sequence[str], spellings: Sequence[list[str]], ctc_weight: float) -> torch.Tensor:
        encoded, texts = (
            self.encode(words),
            Padded.of_labels([[*map(self.phones.index, each)] for each in spellings]),
        )
        # An abbreviation can have too few frames.
        by_ctc = self.ctc.loss(encoded, texts).nan_to_num(posinf=0)
        return (ctc_weight * by_ctc + (1 - ctc_weight) * self.attention.loss(encoded, texts)).mean()

    @torch.no_grad()
    def pronounce(self, words: Sequence[str], ctc_weight: float) -> list[str]:
        encoded, heads = self.encode(words), ((ctc_weight, self.ctc), (1 - ctc_weight, self.attention))
        scorers = [(weight, head.scorer(encoded)) for weight, head in heads if weight]
        found = search_by_label(scorers, encoded.lengths, blank=BLANK, width=5)
        return [" ".join(self.phones[label] for label in nbest[0].labels) for nbest in found]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lexicon", type=Path, help="a word and its phones on each line, as in CMUdict")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--ctc-weight", type=float, default=0.2)
    options = parser.parse_args()
    torch.manual_seed(0)
    chance, lexicon = random.Random(0), {}
    for word, phones, _ in read_lexicon(options.lexicon):
        lexicon.setdefault(word.lower(), [re.sub(r"\d", "", phone) for phone in phones])  # Without stress.
    words = chance.sample([*lexicon], len(lexicon))
    test, train = words[: (count := min(MOST_TESTED, len(words) // 10))], words[count:]

    model = Pronouncer(sorted(set().union(*words)), sorted(set().union(*lexicon.values())))
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, options.steps, pct_start=0.1)
    for _ in Display().track(range(options.steps), "Training"):
        batch = chance.choices(train, k=BATCH)
        model.loss(batch, [lexicon[word] for word in batch], options.ctc_weight).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 5)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()

    truths = [" ".join(lexicon[word]) for word in test]
    for name, weight in (("CTC", 1), ("attention", 0), ("joint", 0.3)):
        errors = word_error_rate(truths, model.eval().pronounce(test, weight))
        print(
            f"{name}: {errors.percent:.1f}% of phones"
            f" and {100 * (errors.errors > 0).mean():.1f}% of {len(test)} words wrong"
        )


if __name__ == "__main__":
    main()
