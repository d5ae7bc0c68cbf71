"""A quick look at dev: each head's loss, its greedy error rates, and one utterance's alignment."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain

import torch

from harken.audio.features import FRAMES_PER_SECOND, Features
from harken.corpus.batches import Padded, group_by_length
from harken.corpus.utterance import Utterance
from harken.errors import HarkenError
from harken.kernels.device import autocast
from harken.model.model import Model
from harken.recognizer.decoding import decode
from harken.report.history import Alignments, DevFigures
from harken.text.error_rates import character_error_rate, word_error_rate
from harken.text.scoring import normalized
from harken.training.data import TrainingData, Unusable
from harken.training.team import Team

_BATCH_SECONDS = 100
_EXAMPLE_SECONDS = 4  # Long enough to show a diagonal, and short enough to read.


class Validator:
    """Each process decodes its share, and all get the same figures."""

    def __init__(
        self, utterances: Sequence[Utterance], data: TrainingData, dtype: torch.dtype, team: Team
    ) -> None:
        features: list[Features] = []
        self._texts: list[list[int]] = []
        self._references: list[str] = []

        def keep_if_usable(utterance: Utterance) -> str | None:
            try:
                frames, labels = data.read(utterance)
            except Unusable as cause:
                return str(cause)
            features.append(frames)
            self._texts.append(labels)
            self._references.append(utterance.text)
            return None

        utterances = [each for each in utterances if each not in data.left_out]
        causes = team.share_out(lambda mine: [*map(keep_if_usable, mine)], utterances)
        data.left_out.add((each, cause) for each, cause in zip(utterances, causes, strict=True) if cause)
        self.utterances = [each for each in utterances if each not in data.left_out]
        if not self.utterances:
            raise HarkenError("No dev utterance can be used. Give others with --dev.")
        self.example = min(self.utterances, key=lambda utterance: abs(utterance.seconds - _EXAMPLE_SECONDS))

        def batch(rows: Sequence[int]) -> tuple[Padded, Padded]:
            inputs = data.inputs(Padded.of([features[row] for row in rows]))
            return inputs, Padded.of_labels([self._texts[row] for row in rows])

        sizes = [data.window or len(frames) for frames in features]
        self._batches = [
            (rows, *batch(rows)) for rows in group_by_length(sizes, _BATCH_SECONDS * FRAMES_PER_SECOND)
        ]
        frames, labels = data.read(self.example)
        self._example_batch = data.inputs(Padded.of([frames])), Padded.of_labels([labels])
        self._dtype, self._team = dtype, team

    def check(self, model: Model) -> dict[str, DevFigures]:
        labels, losses, references, hypotheses = zip(
            *self._team.gather(lambda: self._decode(model)), strict=True
        )
        figures = {}
        for name in model.heads:
            texts = normalized([*chain(*references)], [*chain(*(each.get(name, ()) for each in hypotheses))])
            loss = sum(each.get(name, 0) for each in losses) / max(sum(labels), 1)
            figures[name] = DevFigures(
                loss, word_error_rate(*texts).percent, character_error_rate(*texts).percent
            )
        return figures

    @torch.no_grad()
    def _decode(self, model: Model) -> tuple[int, dict[str, float], list[str], dict[str, list[str]]]:
        """This process's count of labels, losses, references and hypotheses."""
        model.eval()
        losses: dict[str, float] = defaultdict(float)
        references: list[str] = []
        hypotheses: dict[str, list[str]] = defaultdict(list)
        for rows, inputs, texts in self._batches:
            references += [self._references[row] for row in rows]
            with autocast(model.device, self._dtype):
                encoded = model.encode_unfrozen(inputs)
            encoded = Padded(encoded.values.float(), encoded.lengths)
            for name, loss in model.losses(encoded, texts).items():
                losses[name] += loss.item()
                greedy = model.config.search.changed(
                    {"decode": name, "beam": 1, "nbest": 1, "length_bonus": 0}
                )
                hypotheses[name] += [
                    model.vocabulary.decode(found[0].labels if found else ())
                    for found in decode(model, encoded, greedy)
                ]
        return sum(map(len, self._texts)), losses, references, hypotheses

    @torch.no_grad()
    def align_example(self, model: Model) -> Alignments:
        inputs, texts = self._example_batch
        encoded = model.eval().encode_unfrozen(inputs)
        frames = int(encoded.lengths)
        return {
            name: head.alignment(encoded, texts.to(model.device))[0, :, :frames].half().cpu().numpy()
            for name, head in model.heads.items()
        }
