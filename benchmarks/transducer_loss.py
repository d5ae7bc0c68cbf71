"""Time the transducer's joint network and loss, forward and backward, beside torchaudio."""

from pathlib import Path
from typing import Any

import torch
from harness import arguments, run_side
from joint_network import measure, random_job
from torch import Tensor

from harken.kernels.transducer_loss import Joint, transducer_log_likelihood

SHAPES = [{"labels": 120, "vocabulary": 32}, {"labels": 60, "vocabulary": 500}]


def transducer_loss(**job: Any) -> dict[str, Any]:
    def loss(labels: Tensor, frames: Tensor, *rest: Tensor) -> Tensor:
        lengths = (torch.full((len(labels),), side.size(1), device=side.device) for side in (frames, labels))
        return -transducer_log_likelihood(Joint(blank=0), labels, *lengths, frames, *rest).sum()

    return measure(loss, **job)


def compare(peers: Path | None, device: str = "cpu", batch: int = 8, mixed: bool = False) -> None:
    for shape in SHAPES:
        job = random_job(**shape, batch=batch) | {"device": device}
        ours = run_side(
            None, "transducer_loss", "transducer_loss", mixed="bfloat16" if mixed else None, **job
        )
        # torchaudio's loss takes no bfloat16.
        theirs = run_side(
            peers, "peers.torchaudio_side", "transducer_loss", mixed="float16" if mixed else None, **job
        )
        checked = 1 if mixed else None  # Unscaled gradients can overflow in float16.
        torch.testing.assert_close(ours["figures"][:checked], theirs["figures"][:checked], rtol=1e-2, atol=0)
        print(f"{shape['labels']} labels, vocabulary {shape['vocabulary']}{', mixed' * mixed}: they agree")
        for side, result in (("harken", ours), ("torchaudio", theirs)):
            print(f"  {side}: {1000 * result['seconds']:.1f} ms, {result['mebibytes']:.0f} MiB more")
        print(f"  {theirs['seconds'] / ours['seconds']:.1f} times as fast", flush=True)


if __name__ == "__main__":
    compare(arguments(__doc__).parse_args().peers)
