"""Partial FC in PyTorch. Autograd gives the table a dense gradient, unless the case asks for a sparse update."""

import math
from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.optim.sgd import sgd

from ifr_jax.bench.case import COSFACE, SGD, Case, Work


def classifier_work(case: Case, given: Mapping[str, np.ndarray], wrap: Callable, device: str) -> Work:
    embeddings, labels, pool, first = (
        torch.from_numpy(given[name]).to(device) for name in ("embeddings", "labels", "pool", "sample")
    )
    table = pool[torch.arange(case.classes, device=device) % len(pool)]
    momentum, labels, samples = torch.zeros_like(table), labels.long(), [first.long()]
    count = min(max(math.ceil(case.sample_rate * case.classes), case.batch), case.classes)
    settings = {"lr": SGD["rate"], "momentum": SGD["momentum"], "weight_decay": SGD["weight_decay"]}
    settings |= {"dampening": 0.0, "nesterov": False, "maximize": False, "fused": True}

    def sample() -> Tensor:
        priorities = torch.rand(case.classes, device=device).index_fill_(0, labels, 2)
        return priorities.topk(count, sorted=False).indices.sort().values

    @wrap
    def objective(embeddings: Tensor, rows: Tensor, chosen: Tensor) -> Tensor:
        rows = rows.index_select(0, chosen) if len(rows) > len(chosen) else rows
        targets = torch.searchsorted(chosen, labels).repeat_interleave(2)
        cosines = functional.normalize(embeddings.flatten(0, 1)) @ rows.T / rows.norm(dim=1)
        cosines = cosines.scatter_add(1, targets[:, None], cosines.new_full((len(targets), 1), -COSFACE["margin"]))
        return 2 * functional.cross_entropy(COSFACE["scale"] * cosines, targets)

    def call() -> tuple[Tensor, ...]:
        chosen = samples.pop() if samples else sample()  # at first ours, so that the results can be compared
        rows, moment = (table[chosen], momentum[chosen]) if case.sparse_peer else (table.detach(), momentum)
        loss = objective(embeddings.requires_grad_(), rows.requires_grad_(), chosen)
        into_faces, gradient = torch.autograd.grad(loss, (embeddings, rows))
        with torch.no_grad():
            sgd([rows], [gradient], [moment], **settings)  # type: ignore[arg-type]
            if case.sparse_peer:
                table.index_copy_(0, chosen, rows)
                momentum.index_copy_(0, chosen, moment)
        return loss, into_faces, gradient

    def results(outputs: tuple[Tensor, ...]) -> dict[str, Tensor]:
        return {"loss": outputs[0], "gradient": outputs[1], "gradient_norm": outputs[2].norm(dim=1).norm()}

    return Work(call, results)
