"""What a traced step computes and sends, counted from its operations."""

import math
from collections import Counter
from collections.abc import Iterator

from jax.extend import core
from jax.interpreters.partial_eval import dce_jaxpr

from ifr_jax.kernels.selection import SEARCH_SCOPE

# Of the larger of a collective's input and output, how often a ring passes each byte on.
_PASSES = {"psum": 2, "pmax": 2, "pmin": 2, "all_gather": 1, "reduce_scatter": 1}


def count_costs(jaxpr: core.Jaxpr, platform: str, devices: int) -> Counter[str]:
    """One device's `flops` in products and convolutions, its `bytes_sent`, its `collectives`, and `lmf_bytes`.

    Those last are what LMF's searches move: each writes its keys once, and reads them in every pass.
    """
    costs: Counter[str] = Counter()
    needed, _ = dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))
    for operation, repeats in _operations(needed, platform):
        costs["flops"] += 2 * repeats * _multiplications(operation)
        if devices > 1 and (passes := _PASSES.get(operation.primitive.name)):
            ring = len((operation.params.get("axis_index_groups") or [range(devices)])[0])
            costs["bytes_sent"] += repeats * passes * _largest_bytes(operation) * (ring - 1) // ring
            costs["collectives"] += repeats
        if operation.primitive.name == "scan" and SEARCH_SCOPE in str(operation.source_info.name_stack):
            costs["lmf_bytes"] += repeats * (1 + operation.params["length"]) * _largest_bytes(operation)
    return costs


def _largest_bytes(operation: core.JaxprEqn) -> int:
    arrays = (variable.aval for variable in (*operation.invars, *operation.outvars))
    return max(array.size * array.dtype.itemsize for array in arrays)  # type: ignore[attr-defined]


def _operations(jaxpr: core.Jaxpr, platform: str, repeats: int = 1) -> Iterator[tuple[core.JaxprEqn, int]]:
    """Each operation that `platform` runs, and how many times. A loop of unknown length counts once."""
    for operation in jaxpr.eqns:
        yield operation, repeats
        inner, params = list(core.jaxprs_in_params(operation.params)), operation.params
        if choices := params.get("branches_platforms"):
            inner = [next(body for body, names in zip(inner, choices, strict=True) if not names or platform in names)]
        for body in inner:
            yield from _operations(body, platform, repeats * params.get("length", 1))


def _multiplications(operation: core.JaxprEqn) -> int:
    if operation.primitive.name not in ("dot_general", "conv_general_dilated"):
        return 0
    left, right, result = (variable.aval.shape for variable in (*operation.invars, *operation.outvars))  # type: ignore
    layout = operation.params["dimension_numbers"]
    if operation.primitive.name == "dot_general":
        return math.prod(result) * math.prod(left[axis] for axis in layout[0][0])
    # The gradient of a strided convolution dilates its input with zeros, which cost nothing.
    taps = math.prod(right) // right[layout.rhs_spec[0]]
    return math.prod(result) * taps // math.prod(operation.params["lhs_dilation"])
