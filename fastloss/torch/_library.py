"""Registers an operator so that every kind of differentiation and tracing sees it.

`torch.library.register_autograd` has no forward mode, and would give a tangent of 0 in silence.
Nor does it work under `torch.func`. So an operator gets an autograd kernel as PyTorch's own do: it
records one level of differentiation, and the dispatcher comes back for the next.
"""

from typing import Any, ClassVar

import torch
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd.function import _SingleLevelFunction
from torch.utils._pytree import tree_map

_LIBRARY = torch.library.Library("fastloss", "DEF")


class Operator(_SingleLevelFunction):
    """A subclass gives the schema, `compute` and `fake`, and `backward` and `jvp` as usual.

    Those two find the tensor arguments in `ctx.saved_tensors`, and the rest in `ctx.settings`.
    """

    schema: ClassVar[str]
    op: ClassVar[Any]
    apply: ClassVar[Any]
    tensor_count: ClassVar[int]

    def __init_subclass__(cls) -> None:
        if not (schema := vars(cls).get("schema")):
            return
        name = _LIBRARY.define(schema, tags=[torch.Tag.pt2_compliant_tag])
        cls.op = getattr(torch.ops.fastloss, name).default
        cls.tensor_count = schema.partition("->")[0].count("Tensor")
        _LIBRARY.impl(name, cls.compute, "CPU")
        _LIBRARY.impl(name, cls.record, "Autograd")
        torch.library.register_fake(cls.op, cls.fake, lib=_LIBRARY)
        torch.library.register_vmap(cls.op, cls.batched, lib=_LIBRARY)

    @classmethod
    def compute(cls, *arguments: Any) -> Any:
        raise NotImplementedError

    @classmethod
    def fake(cls, *arguments: Any) -> Any:
        """The results' shapes, strides and dtypes."""
        raise NotImplementedError

    @classmethod
    def reference(cls, *arguments: Any) -> Any:
        """The same in PyTorch's operations."""
        raise NotImplementedError

    @classmethod
    def batched(cls, info: Any, in_dims: tuple, *arguments: Any) -> tuple[Any, int]:
        """The rule for `vmap`."""
        arguments = batch_in_front(info, in_dims, arguments)
        tensors, settings = arguments[: cls.tensor_count], arguments[cls.tensor_count :]
        results = [
            cls.op(*[x if x is None else x[index] for x in tensors], *settings)
            for index in range(info.batch_size)
        ]
        return tree_map(lambda *parts: torch.stack(parts), *results), 0

    @classmethod
    def record(cls, *arguments: Any) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            result = cls.op(*arguments)
        return cls.attach(result, arguments)

    @classmethod
    def attach(cls, result: Any, arguments: tuple, *also_saved: Any) -> Any:
        """`result`, with this class's derivatives as its history."""
        count = cls.tensor_count
        with enable_single_level_autograd_function():
            return cls.apply(*arguments[:count], (result, arguments[count:], also_saved))

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Any:
        *tensors, (result, ctx.settings, also_saved) = arguments
        ctx.save_for_backward(*tensors, *also_saved)
        ctx.save_for_forward(*tensors)
        ctx.set_materialize_grads(False)
        return result

    @staticmethod
    def _compiled_autograd_key(ctx: Any) -> tuple:
        return (ctx._autograd_function_id,)


def batch_in_front(info: Any, in_dims: tuple, arguments: tuple) -> tuple:
    def moved(x: Any, axis: Any) -> Any:
        if not isinstance(x, torch.Tensor):
            return x
        return x.expand(info.batch_size, *x.shape) if axis is None else x.movedim(axis, 0)

    return tuple(map(moved, arguments, in_dims))


def pull_back(function: Any, tensors: Any, wanted: Any, upstream: Any) -> list[Any]:
    """The gradients of `function(*tensors)`, None but for the `wanted`. They are differentiable."""
    places = [place for place in range(len(tensors)) if wanted[place]]

    def of_wanted(*varied: Any) -> Any:
        given = dict(zip(places, varied, strict=True))
        return function(*[given.get(place, tensor) for place, tensor in enumerate(tensors)])

    grads = torch.func.vjp(of_wanted, *[tensors[place] for place in places])[1](upstream)
    by_place = dict(zip(places, grads, strict=True))
    return [by_place.get(place) for place in range(len(tensors))]
