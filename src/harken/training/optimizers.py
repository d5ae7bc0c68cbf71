"""Which optimiser updates each weight."""

from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor

from harken.model.model import Model
from harken.training.muon import Muon
from harken.training.recipe import TrainingConfig

_SIZES = (0.01, 1)  # The range of root mean squares that a rate follows.


def optimizers_for(
    model: Model, config: TrainingConfig, dtype: torch.dtype, pretrained: Collection[str]
) -> list[torch.optim.Optimizer]:
    rate, decay = config.learning_rate, config.weight_decay
    trained = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
    if config.optimizer == "adadelta":
        return [torch.optim.Adadelta(trained.values(), rate, rho=0.95, eps=1e-8, weight_decay=decay)]
    matrices: list[Tensor] = []
    decayed: list[Tensor] = []
    undecayed: list[Tensor] = []
    groups: list[dict[str, Any]] = []
    for name, parameter in trained.items():
        # The rows of a table of labels are learnt at very different rates, which Muon would even out.
        is_hidden_matrix = parameter.ndim == 2 and not name.endswith(("embedding.weight", "output.weight"))
        if name in pretrained:
            # Published models differ tenfold in the scale of their weights, so no one rate suits them all.
            size = float(parameter.detach().square().mean().sqrt().clamp(*_SIZES)) / 2
            groups.append({"params": [parameter], "weight_decay": 0, "share": size})
        elif is_hidden_matrix and config.optimizer == "muon":
            matrices.append(parameter)
        else:
            (decayed if parameter.ndim > 1 else undecayed).append(parameter)
    groups += [{"params": decayed, "weight_decay": decay}, {"params": undecayed, "weight_decay": 0}]
    adamw = torch.optim.AdamW(groups, rate, betas=(0.9, 0.98), fused=True)
    return [adamw, Muon(matrices, rate, decay, dtype)] if matrices else [adamw]
