"""Walks a traced JAX function, computing what depends on the weights alone and giving the rest to ONNX."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core

from ifr_jax.errors import UserError
from ifr_jax.interop.onnx_graph import Graph, Tensor, Value
from ifr_jax.interop.onnx_rules import RULES, Equation

# Primitives that only wrap a function, and the parameter that holds it.
_CALLS = {"jit": "jaxpr", "remat2": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}


def translate(traced: core.ClosedJaxpr, names: Sequence[str] = ("embeddings",), title: str = "ifr_jax") -> bytes:
    """The ONNX file of a function from images to outputs of these `names`, traced with a symbolic batch."""
    graph = Graph(traced.in_avals[0].shape)
    results = zip(_call(graph, traced, [graph.input]), (aval.shape for aval in traced.out_avals), strict=True)
    return graph.serialise(dict(zip(names, results, strict=True)), title)


def _call(graph: Graph, function: Any, arguments: Sequence[Value]) -> list[Value]:
    jaxpr, constants = getattr(function, "jaxpr", function), getattr(function, "consts", ())
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*map(np.asarray, constants), *arguments], strict=True))

    def read(atom: Any) -> Value:
        value = np.asarray(atom.val) if isinstance(atom, core.Literal) else values[atom]
        return value if isinstance(value, Tensor) else np.asarray(value, atom.aval.dtype)

    for equation in _needed(jaxpr):
        values.update(zip(equation.outvars, _apply(graph, equation, list(map(read, equation.invars))), strict=True))
    return list(map(read, jaxpr.outvars))


def _needed(jaxpr: core.Jaxpr) -> list[core.JaxprEqn]:
    """Without what no result depends on, such as the stages that a head with no context leaves out."""
    wanted, needed = set(map(id, jaxpr.outvars)), []
    for equation in reversed(jaxpr.eqns):
        if wanted.intersection(map(id, equation.outvars)):
            wanted.update(map(id, equation.invars))
            needed.append(equation)
    return needed[::-1]


def _apply(graph: Graph, equation: Equation, arguments: list[Value]) -> Sequence[Value]:
    primitive, name = equation.primitive, equation.primitive.name
    if name in _CALLS:
        name = f"{name} {equation.params.get('name')}"
        if name not in RULES:
            return _call(graph, equation.params[_CALLS[primitive.name]], arguments)
    sizes = (size for result in equation.outvars for size in result.aval.shape)
    if any(isinstance(x, Tensor) for x in arguments) or any(map(jax.export.is_symbolic_dim, sizes)):
        if name not in RULES:
            raise UserError(f"ONNX export has no rule for JAX's {name}: avoid it, or export to .stablehlo")
        results = RULES[name](graph, equation, *arguments)
        return results if isinstance(results, list) else [results]
    results = primitive.bind(*arguments, **equation.params)
    return list(map(np.asarray, results if primitive.multiple_results else [results]))
