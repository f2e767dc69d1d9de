"""PyTorch's side of each job, written for speed: channels last, autocast, folded batch norm, fused SGD.

Its step starts from ready images, while ours also crops, mirrors and occludes them.
"""

import contextlib
import functools
from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ifr_jax.bench.case import Case, Work, loss_inputs
from ifr_jax.bench.peer_classifier import classifier_work
from ifr_jax.bench.peer_network import Layer, Network

_DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
_SIGMA = 1.5

Given = Mapping[str, np.ndarray]


def build(case: Case, given: Given, compiled: bool) -> Work:
    torch.backends.cudnn.benchmark = True
    torch.set_float32_matmul_precision("highest")  # as we do
    wrap: Callable = torch.compile if compiled else lambda function: function
    jobs: dict[str, Callable[..., Work]] = {"step": _step, "embed": _embed}
    jobs["classifier"] = functools.partial(classifier_work, device=_DEVICE)
    work = jobs.get(case.job, _loss)(case, given, wrap)

    def call() -> object:
        outputs = work.call()
        if _DEVICE == "cuda":
            torch.cuda.synchronize()
        return outputs

    def results(outputs: object) -> dict[str, np.ndarray]:
        return {name: value.detach().float().cpu().numpy() for name, value in work.results(outputs).items()}

    return Work(call, results)


def describe(case: Case) -> dict:
    on_gpu = _DEVICE == "cuda"
    memory = torch.cuda.max_memory_allocated() if on_gpu else None
    return {"version": torch.__version__, "platform": "gpu" if on_gpu else "cpu", "peak_bytes": memory}


def _lmf(psi: Tensor, keep: int) -> Tensor:
    rows = psi.flatten(2)
    positions = rows.detach().abs().topk(keep, sorted=False).indices
    return torch.zeros_like(rows).scatter(2, positions, rows.gather(2, positions)).reshape(psi.shape)


def _off_diagonal_mean(values: Tensor) -> Tensor:
    size = values.shape[-1]
    return (values.sum((-1, -2)) - values.diagonal(0, -1, -2).sum(-1)).mean() / (size * (size - 1))


def _sad_response(psi: Tensor) -> Tensor:
    bell = torch.arange(-1.0, 2.0, device=psi.device).square().div(-2 * _SIGMA**2).softmax(0)
    stencil = (bell[:, None] * bell).to(psi.dtype).expand(psi.shape[1], 1, 3, 3)
    maps = functional.normalize(functional.conv2d(psi, stencil, padding=1, groups=psi.shape[1]).flatten(2), dim=2)
    return _off_diagonal_mean(torch.bmm(maps, maps.mT).float() ** 2)


def _sad_filter(weight: Tensor) -> Tensor:
    filters = functional.normalize(weight).flatten(1)
    return _off_diagonal_mean((filters @ filters.T).abs().float())


def _fad(embeddings: Tensor, keep: int) -> tuple[Tensor, Tensor]:
    change = torch.sub(*embeddings.chunk(2)).abs().mean(0)
    values, dimensions = change.topk(keep, largest=False, sorted=False)
    return values.sum(), torch.zeros_like(change).index_fill(0, dimensions, 1)


def _diversity(case: Case, psi: Tensor, weight: Tensor) -> tuple[dict[str, Tensor], Tensor]:
    """The terms with their weighted sum, and the embeddings with FAD's mask on the occluded half."""
    kept = _lmf(psi, case.keep)
    embeddings = kept.mean((2, 3), dtype=torch.float32)
    fad, mask = _fad(embeddings, case.fad_keep)
    terms = {"sad_response": 2 * _sad_response(kept), "sad_filter": _sad_filter(weight), "fad": fad}
    terms["loss"] = terms["sad_response"] + terms["sad_filter"] + 0.1 * fad
    return terms, torch.cat([embeddings[: case.batch], embeddings[case.batch :] * mask])


def _loss(case: Case, _: Given, wrap: Callable) -> Work:
    functions: dict[str, Callable[..., Tensor]] = {
        "losses": lambda psi, weight: _diversity(case, psi, weight)[0]["loss"],
        "lmf": lambda psi: _lmf(psi, case.keep).mean((2, 3), dtype=torch.float32).square().mean(),
        "sad_response": _sad_response,
        "sad_filter": _sad_filter,
        "fad": lambda embeddings: _fad(embeddings, case.fad_keep)[0],
    }
    function, inputs, orders = wrap(functions[case.job]), [], []
    for array in loss_inputs(case):  # each in the layout that suits PyTorch best
        maps = case.is_maps(array)
        orders.append((0, 3, 1, 2) if maps else (3, 2, 0, 1) if array.ndim == 4 else (0, 1))
        tensor = torch.from_numpy(array).permute(orders[-1]).to(_DEVICE, getattr(torch, case.dtype) if maps else None)
        layout = torch.channels_last if array.ndim == 4 and not maps else torch.contiguous_format
        inputs.append(tensor.contiguous(memory_format=layout).requires_grad_(case.gradients))

    def call() -> tuple:
        value = function(*inputs)
        return value, torch.autograd.grad(value, inputs) if case.gradients else ()

    def results(outputs: tuple) -> dict[str, Tensor]:
        ours = (g.permute(np.argsort(order).tolist())[:1] for g, order in zip(outputs[1], orders, strict=False))
        return {"loss": outputs[0]} | {f"gradient {i}": gradient for i, gradient in enumerate(ours)}

    return Work(call, results)


def _network(case: Case, given: Given) -> tuple[Network, Tensor, Callable[[], contextlib.AbstractContextManager]]:
    network = Network(case, given).to(_DEVICE, memory_format=torch.channels_last)  # type: ignore[call-overload]
    images = torch.from_numpy(given["images"]).to(_DEVICE).permute(0, 3, 1, 2)  # channels last in memory
    return network, images, lambda: torch.autocast(_DEVICE, torch.bfloat16, case.dtype == "bfloat16")


def _embed(case: Case, given: Given, wrap: Callable) -> Work:
    network, images, autocast = _network(case, given)
    for layer in list(network.eval().modules()):
        if isinstance(layer, Layer):
            layer.fold_norm()

    @torch.no_grad()
    @wrap
    def embed(images: Tensor) -> Tensor:
        with autocast():
            return _lmf(network(images), case.keep).mean((2, 3), dtype=torch.float32)

    return Work(lambda: embed(images), lambda embeddings: {"embeddings": embeddings})


def _step(case: Case, given: Given, wrap: Callable) -> Work:
    network, images, autocast = _network(case, given)
    dropout, labels = (torch.from_numpy(given[name]).to(_DEVICE) for name in ("dropout", "labels"))
    rows = torch.from_numpy(given["classes"]).to(_DEVICE)
    weight, bias = rows[:, :-1].clone().requires_grad_(), rows[:, -1].clone().requires_grad_()
    parameters, targets = [*network.parameters(), weight, bias], labels.long().repeat(2)
    optimizer = torch.optim.SGD(parameters, 1e-3, 0.9, fused=True)

    @wrap
    def objective(images: Tensor) -> dict[str, Tensor]:
        with autocast():
            terms, embeddings = _diversity(case, network(images), network.psi.conv.weight)
            identity = functional.cross_entropy(functional.linear(embeddings * dropout, weight, bias), targets)
            return terms | {"loss": terms["loss"] + 4 * identity}

    def call() -> dict[str, Tensor]:
        optimizer.zero_grad()
        terms = objective(images)
        terms["loss"].backward()
        optimizer.step()
        return terms

    def results(terms: dict[str, Tensor]) -> dict[str, Tensor]:
        return terms | {
            "gradient_norm": torch.nn.utils.get_total_norm([p.grad for p in parameters if p.grad is not None])
        }

    return Work(call, results)
