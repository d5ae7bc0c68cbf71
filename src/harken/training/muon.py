"""Muon (Jordan et al., 2024): momentum, made orthogonal, for the weight matrices.

Torch's own works one matrix at a time and always in bfloat16, which takes thirty times as long on a
processor that has to emulate it.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.95
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_ITERATIONS = 5


class Muon(torch.optim.Optimizer):
    def __init__(
        self, matrices: Iterable[Tensor], lr: float, weight_decay: float, dtype: torch.dtype
    ) -> None:
        self._dtype = dtype
        # Matrices of one shape, either way round, are made orthogonal as one batch.
        by_shape = defaultdict(list)
        for matrix in matrices:
            by_shape[_wide(matrix).shape].append(matrix)
        super().__init__(
            [{"params": group} for group in by_shape.values()], {"lr": lr, "weight_decay": weight_decay}
        )

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            matrices = group["params"]
            first = _wide(matrices[0])
            updates = first.new_empty((len(matrices), *first.shape), dtype=self._dtype)
            for matrix, update in zip(matrices, updates, strict=True):
                if not self.state[matrix]:
                    self.state[matrix]["momentum"] = torch.zeros_like(matrix)
                momentum = self.state[matrix]["momentum"].lerp_(matrix.grad, 1 - _MOMENTUM)
                update.copy_(_wide(matrix.grad.lerp(momentum, _MOMENTUM)))
            # This scale gives the step the size of AdamW's, so both use one learning rate (Liu et al., 2025).
            rate = group["lr"] * 0.2 * first.size(1) ** 0.5
            for matrix, update in zip(matrices, orthogonalize(updates).float(), strict=True):
                _wide(matrix.mul_(1 - group["lr"] * group["weight_decay"])).sub_(update, alpha=rate)


def orthogonalize(matrices: Tensor) -> Tensor:  # (matrices, rows, columns), rows <= columns
    """Bring every singular value near 1, keeping the singular vectors."""
    linear, cubic, quintic = _NEWTON_SCHULZ
    matrices = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    for _ in range(_ITERATIONS):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=linear)
    return matrices


def _wide(matrix: Tensor) -> Tensor:
    return matrix.T if matrix.size(0) > matrix.size(1) else matrix
