"""One training step: losses, gradients, the learning rate and the update."""

import warnings
from collections.abc import Collection, Sequence
from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from harken.errors import HarkenError
from harken.kernels.device import autocast, choose_dtype
from harken.kernels.process import tune_process_for_training
from harken.model.model import Model
from harken.training.data import Batch
from harken.training.mwer import expected_word_errors
from harken.training.optimizers import optimizers_for
from harken.training.recipe import TrainingConfig
from harken.training.state import State
from harken.training.team import ALONE, Team

_USUAL_LOSS_IN_MWER = 0.05  # An n-best list says nothing about the texts outside it.
_SLOWING, _LEAST_RATE_SHARE = 4, 0.01
_LATER_COPIES = 4  # Of each weight: two moments, the best and the mean.


class _Objective(nn.Module):
    """The loss as a module's output, which is what DistributedDataParallel wraps."""

    def __init__(self, model: Model, dtype: torch.dtype) -> None:
        super().__init__()
        self.model = model
        self._dtype = dtype

    def forward(self, batch: Batch | None, minimizes_errors: bool) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss to minimise and each head's, summed over the batch."""
        model = self.model
        if batch is None:  # The other processes still wait for a gradient of every weight.
            return torch.stack([weight.flatten()[:0].sum() for weight in model.parameters()]).sum(), {}
        with autocast(model.device, self._dtype):
            encoded = model.encode_unfrozen(batch.features)
            losses = model.losses(encoded, batch.texts)
            loss = model.total_loss(losses)
            if minimizes_errors:
                loss = expected_word_errors(model, encoded, batch.texts).sum() + _USUAL_LOSS_IN_MWER * loss
        return loss, {name: each.detach() for name, each in losses.items()}


class Trainer:
    def __init__(
        self, model: Model, config: TrainingConfig, pretrained: Collection[str] = (), team: Team = ALONE
    ) -> None:
        """Each weight named in `pretrained` learns at a rate in proportion to its own size."""
        self.model = model
        self.config = config
        self.dtype = choose_dtype(model.device, config.precision)
        self._parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self._optimizers = optimizers_for(model, config, self.dtype, pretrained)
        self._names: dict[Tensor, str] = {parameter: name for name, parameter in model.named_parameters()}
        self._rate_share = 1.0  # Falls each time that the run diverges.
        self._statistics = [
            buffer
            for module in model.modules()
            if isinstance(module, nn.BatchNorm1d)
            for buffer in module.buffers()
        ]
        self._team = team
        self._objective = _Objective(model, self.dtype)
        # Made at the first step, after the rehearsal: it expects to see every backward pass.
        self._shared: DistributedDataParallel | None = None
        tune_process_for_training()

    def state(self) -> State:
        device = self.model.device
        return {
            "moments": {
                self._names[each]: held
                for optimizer in self._optimizers
                for each, held in optimizer.state.items()
            },
            "rate_share": self._rate_share,
            "random": torch.get_rng_state(),
            "cuda_random": torch.cuda.get_rng_state(device) if device.type == "cuda" else None,
        }

    def restore(self, state: State) -> None:
        for optimizer in self._optimizers:
            for parameter in (each for group in optimizer.param_groups for each in group["params"]):
                for key, value in state["moments"].get(self._names[parameter], {}).items():
                    # A fused optimiser needs the layout of the weight itself.
                    optimizer.state[parameter][key] = (
                        torch.empty_like(parameter).copy_(value) if value.ndim else value.to(parameter.device)
                    )
        self._rate_share = state["rate_share"]
        torch.set_rng_state(state["random"])
        if state["cuda_random"] is not None and self.model.device.type == "cuda":
            torch.cuda.set_rng_state(state["cuda_random"], self.model.device)

    def slow_down(self) -> bool:
        """Forget the momentum and lower the rate, unless that has been tried enough."""
        self._rate_share /= _SLOWING
        for optimizer in self._optimizers:
            optimizer.state.clear()
        return self._rate_share >= _LEAST_RATE_SHARE

    def rehearse(self, batch: Batch | None) -> None:
        """Find out now whether a batch fits in memory. It changes nothing."""
        before: State = self.state() | {"moments": {}}
        statistics = [buffer.clone() for buffer in self._statistics]
        try:
            held = [torch.empty_like(each) for each in self._parameters for _ in range(_LATER_COPIES)]
            self._objective.train()(batch, False)[0].backward()
            del held
        except torch.OutOfMemoryError:
            raise HarkenError(
                f"The largest batch does not fit in the memory of {self.model.device}. Give --set"
                f" training.batch_seconds={self.config.batch_seconds / 2:g} --set"
                f" training.batches_per_step={2 * self.config.batches_per_step}, which learns much the same,"
                " or cut up the longest utterances."
            ) from None
        finally:
            self.model.zero_grad()
        self.restore(before)
        self._put_back(statistics)

    def step(
        self, batches: Sequence[Batch], progress: float, utterances: int | None = None
    ) -> dict[str, Tensor] | None:
        """Learn from some batches, `progress` of the way through the run, and return each head's loss.

        `utterances` counts those of all the processes. A gradient that is not finite changes nothing, in any
        of them, and gives None.
        """
        if not self.model.training:
            self.model.train()
        if self._team.size > 1 and self._shared is None:
            # The argument's successor is not quite the same, and the strides differ only on axes of size 1.
            warnings.filterwarnings("ignore", "`broadcast_buffers` is deprecated|Grad strides do not match")
            self._shared = DistributedDataParallel(self._objective, broadcast_buffers=False)
            self._team.follow_leader(self.model.buffers())
        statistics = [buffer.clone() for buffer in self._statistics]
        # The processes' gradients are averaged, so each one's is scaled up to make that a sum.
        divisor = (utterances or sum(len(batch.texts.lengths) for batch in batches)) / self._team.size
        totals: dict[str, Tensor] = {}
        for number, batch in enumerate(batches or [None], 1):
            with self._shared.no_sync() if self._shared and number < len(batches) else nullcontext():
                loss, losses = (self._shared or self._objective)(batch, progress > 1 - self.config.mwer)
                (loss / divisor).backward()
            totals = {name: each + totals.get(name, 0) for name, each in losses.items()}
        self._team.follow_leader(self._statistics)
        norm = torch.nn.utils.clip_grad_norm_(self._parameters, self.config.gradient_clip, foreach=True)
        is_finite = bool(norm.isfinite())
        for optimizer in self._optimizers:
            for group in optimizer.param_groups:
                group["lr"] = self.learning_rate(progress) * group.get("share", 1)
            if is_finite:
                optimizer.step()
            optimizer.zero_grad()
        if not is_finite:
            self._put_back(statistics)
        return totals if is_finite else None

    def _put_back(self, statistics: Sequence[Tensor]) -> None:
        for buffer, before in zip(self._statistics, statistics, strict=True):
            buffer.copy_(before)

    def learning_rate(self, progress: float) -> float:
        config, rate = self.config, self.config.learning_rate * self._rate_share
        if config.schedule == "constant":
            return rate
        return rate * max(0.01, min(progress / config.warmup, (1 - progress) / (1 - config.warmup)))
