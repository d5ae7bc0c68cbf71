"""ESPnet's side of the benchmarks. This runs in the peers' environment."""

import argparse
import random
import tempfile
from pathlib import Path
from typing import Any

import soundfile
import torch
import yaml
from espnet2.asr.decoder.transducer_decoder import TransducerDecoder
from espnet2.asr.transducer.beam_search_transducer import BeamSearchTransducer
from espnet2.asr_transducer.joint_network import JointNetwork
from espnet2.bin.asr_inference import Speech2Text
from espnet2.tasks.asr import ASRTask
from harness import Stopwatch, peak_gibibytes, time_batch_sizes, time_each
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence


def epoch(config: dict[str, Any], training: dict[str, Any], batches: list[list[Any]]) -> dict[str, float]:
    """Its model and front end in the barest loop, with no augmentation, logging or checkpoint."""
    model = ASRTask.build_model(argparse.Namespace(**ASRTask.get_default_config() | config)).train()
    if training["optimizer"] == "adadelta":
        optimizer = torch.optim.Adadelta(model.parameters(), rho=0.95, eps=1e-8)
    else:
        optimizer = torch.optim.AdamW(model.parameters(), lr=training["learning_rate"], fused=True)

    def step(batch: list[tuple[str, list[int]]]) -> None:
        pairs = [
            (torch.from_numpy(soundfile.read(path, dtype="float32")[0]), torch.tensor(text))
            for path, text in batch
        ]
        audio, texts = zip(*sorted(pairs, key=lambda pair: -len(pair[0])), strict=True)
        with torch.autocast("cpu", enabled=training["precision"] == "bfloat16"):
            loss, _, _ = model(*_padded(audio, 0), *_padded(texts, -1))
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), training["gradient_clip"])
        optimizer.step()
        optimizer.zero_grad()

    step(batches[-1][-1:])
    seconds, _ = time_each(step, random.Random(0).sample(batches, len(batches)))
    return {
        "seconds": seconds,
        "gibibytes": peak_gibibytes(),
        "parameters": sum(map(torch.numel, model.parameters())),
    }


def _padded(sequences: list[Tensor], padding: int) -> tuple[Tensor, Tensor]:
    return pad_sequence(sequences, batch_first=True, padding_value=padding), torch.tensor(
        [*map(len, sequences)]
    )


@torch.inference_mode()
def transducer_search(
    weights: dict[str, Tensor], frames: list[Tensor], beam: int, kind: str
) -> tuple[float, list[Any]]:
    (labels, width), joint_width = weights["embedding.weight"].shape, weights["output.weight"].size(1)
    decoder = TransducerDecoder(labels, hidden_size=width).eval()
    decoder.embed.load_state_dict({"weight": weights["embedding.weight"]})
    joint = JointNetwork(labels, frames[0].size(1), width, joint_width, lin_dec_bias=False)
    for theirs, ours in (
        (decoder.decoder[0], "predictor.lstm"),
        (joint.lin_enc, "from_frame"),
        (joint.lin_dec, "from_prediction"),
        (joint.lin_out, "output"),
    ):
        theirs.load_state_dict({name: weights[f"{ours}.{name}"] for name in theirs.state_dict()})
    search = BeamSearchTransducer(decoder, joint, beam, search_type=kind, score_norm=False, u_max=400)
    search(frames[-1])
    return time_each(lambda each: search(each)[0].yseq[1:], frames)


def joint_search(
    config: dict[str, Any],
    weights: dict[str, Tensor],
    features: list[Tensor],
    batch_sizes: list[int],
    beam: int,
    ctc_weight: float,
) -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as scratch:
        config_file = Path(scratch, "config.yaml")
        config_file.write_text(yaml.safe_dump(ASRTask.get_default_config() | config))
        recognizer = Speech2Text(config_file, beam_size=beam, ctc_weight=ctc_weight, lm_weight=0.0)
    shapes = recognizer.asr_model.state_dict()
    recognizer.asr_model.load_state_dict({name: weights[name].reshape(shapes[name].shape) for name in shapes})

    def search(batch: list[Tensor]) -> list[list[int]]:
        if len(batch) == 1:
            nbest_lists = [recognizer(batch[0])]
        else:
            nbest_lists = recognizer.batch_decode(*_padded(batch, 0))
        return [nbest[0][2] if nbest else [] for nbest in nbest_lists]

    encoder = Stopwatch(recognizer.asr_model.encode)
    recognizer.asr_model.encode = encoder
    return time_batch_sizes(search, encoder, features, batch_sizes)
