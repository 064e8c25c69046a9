"""A linear layer and its cross-entropy, a chunk of rows at a time, so that no logits are kept.

The products are PyTorch's own, in `product_dtype`. The kernel turns a chunk's logits into their
gradient where they lie.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from fastloss.torch._drop_ins import theirs
from fastloss.torch._library import Operator, pull_back
from fastloss.torch._modes import is_eager, is_reverse_mode_only, is_saving_memory
from fastloss.torch._operators import formula_named
from fastloss.torch._tensors import with_huge_pages

_TENSORS = "Tensor input, Tensor weight, Tensor? bias, Tensor target, Tensor? class_weight"
_SETTINGS = (
    "str reduction, int ignore_index, float label_smoothing, int chunk_rows, "
    "ScalarType product_dtype, ScalarType dtype"
)

# Each chunk reads the weight twice and updates its gradient, which only enough rows pay for.
_FEWEST_ROWS, _MOST_ROWS = 128, 1024
LOGITS_IN_CACHE = 1 << 20


class Head(NamedTuple):
    input: Tensor
    weight: Tensor
    bias: Tensor | None
    target: Tensor
    class_weight: Tensor | None
    reduction: str
    ignore_index: int
    label_smoothing: float
    chunk_rows: int  # 0 leaves it to us.
    product_dtype: torch.dtype
    dtype: torch.dtype

    def empty_results(self, wanted: list[bool]) -> list[Tensor]:
        """The value and the three gradients. An operator cannot return None, so they are empty."""
        shape = self.target.shape if self.reduction == "none" else ()
        grads = [
            x.new_empty(x.shape) if x is not None and is_wanted else self.input.new_empty(0)
            for x, is_wanted in zip(self[:3], wanted, strict=True)
        ]
        return [self.input.new_empty(shape, dtype=self.dtype), *grads]


def _chunks(head: Head, rows: Tensor) -> tuple[Tensor, ...]:
    if head.chunk_rows:
        return rows.split(head.chunk_rows)
    most = min(max(len(head.input) // 2, _FEWEST_ROWS), _MOST_ROWS)
    most = max(most, LOGITS_IN_CACHE // len(head.weight))
    return rows.tensor_split(max(-(-len(rows) // most), 1))


def _cross_entropy(head: Head, logits: Tensor, target: Tensor, upstream: Tensor | None) -> Tensor:
    """Each row's loss. Given `upstream`, the logits become their gradient."""
    formula: Any = formula_named(
        "cross_entropy", (1, head.label_smoothing, head.ignore_index), "none"
    )
    operands = logits, target, None, head.class_weight
    dtype = torch.promote_types(logits.dtype, torch.float32)
    try:
        return formula.value(operands, dtype, None if upstream is None else logits, upstream)
    except ValueError:
        pass
    values = formula.reference(operands, dtype)
    if upstream is not None:
        logits.copy_(formula.reference_gradient(operands, dtype, upstream))
    return values


def _add_product(total: Tensor, left: Tensor, right: Tensor, first: bool) -> None:
    if total.dtype == left.dtype:
        total.addmm_(left, right, beta=0 if first else 1)
        return
    # A half-precision product goes into a float32 total through a buffer that stays in the cache.
    step = max(LOGITS_IN_CACHE // max(right.shape[1], 1), 1)
    for part, rows in zip(total.split(step), left.split(step), strict=True):
        product = torch.mm(rows, right, out=rows.new_empty(part.shape))
        (part.copy_ if first else part.add_)(product)


def _run(head: Head, upstream: Tensor | None, wanted: list[bool]) -> list[Tensor]:
    value, *grads = map(with_huge_pages, head.empty_results(wanted))
    wide = torch.promote_types(head.product_dtype, torch.float32)
    kept = head.target != head.ignore_index
    mass: Any = 1
    if head.reduction == "mean":
        classes = head.target[kept]
        weights = head.class_weight
        mass = len(classes) if weights is None else weights[classes].sum(dtype=wide)
    factors = None
    if any(wanted):
        factors = (kept if upstream is None else upstream).to(wide).expand(kept.shape) / mass
        if head.reduction == "none":  # The values are known by now, so such rows have no part.
            kept &= factors != 0
    rows = kept.nonzero()[:, 0]
    chunks = _chunks(head, rows)

    weight, bias = head.weight, head.bias
    if weight.dtype != head.product_dtype:
        weight = with_huge_pages(torch.empty_like(weight, dtype=head.product_dtype)).copy_(weight)
    bias = None if bias is None else bias.to(head.product_dtype)
    # With rows that start on cache lines, the first product is a fifth faster for GPT-2's 50,257.
    pitch = len(weight) + -len(weight) % (64 // weight.itemsize)
    buffer = with_huge_pages(weight.new_empty(len(chunks[0]), pitch))[:, : len(weight)]
    values = head.input.new_zeros(kept.shape, dtype=wide)
    for_input, for_weight, for_bias = grads[0].zero_(), grads[1], grads[2].zero_().to(wide)
    if len(chunks) > 1 and for_weight.dtype != wide:  # Rounding after each chunk would add up.
        for_weight = with_huge_pages(torch.empty_like(for_weight, dtype=wide))
    for chunk in chunks:
        hidden, logits = head.input[chunk].to(head.product_dtype), buffer[: len(chunk)]
        if bias is None:
            torch.mm(hidden, weight.T, out=logits)
        else:
            torch.addmm(bias, hidden, weight.T, out=logits)
        factor = None if factors is None else factors[chunk]
        values[chunk] = _cross_entropy(head, logits, head.target[chunk], factor)
        if wanted[0]:
            product = torch.mm(logits, weight, out=torch.empty_like(hidden))
            for_input[chunk] = product.to(for_input.dtype)
        if wanted[1]:
            _add_product(for_weight, logits.T, hidden, chunk is chunks[0])
        if wanted[2]:
            for_bias += logits.sum(0)
    value.copy_(values if head.reduction == "none" else values.sum(dtype=torch.float64) / mass)
    return [value, for_input, grads[1].copy_(for_weight), grads[2].copy_(for_bias)]


class HeadWithGradients(Operator):
    """Only ever called where nothing is differentiated."""

    schema = (
        f"linear_cross_entropy_with_gradients({_TENSORS}, Tensor? upstream, {_SETTINGS}, "
        "bool[] wanted) -> (Tensor, Tensor, Tensor, Tensor)"
    )

    @classmethod
    def compute(cls, *arguments: Any) -> tuple:
        return tuple(_run(Head(*arguments[:5], *arguments[6:-1]), arguments[5], arguments[-1]))

    @classmethod
    def fake(cls, *arguments: Any) -> tuple:
        return tuple(Head(*arguments[:5], *arguments[6:-1]).empty_results(arguments[-1]))


class LinearCrossEntropy(Operator):
    schema = f"linear_cross_entropy({_TENSORS}, {_SETTINGS}) -> Tensor"

    @classmethod
    def compute(cls, *arguments: Any) -> Tensor:
        return _run(Head(*arguments), None, [False] * 3)[0]

    @classmethod
    def fake(cls, *arguments: Any) -> Tensor:
        return Head(*arguments).empty_results([False] * 3)[0]

    @classmethod
    def reference(cls, *arguments: Any) -> Tensor:
        head = Head(*arguments)
        layer = [x if x is None else x.to(head.product_dtype) for x in head[:3]]
        return theirs.cross_entropy(
            theirs.linear(*layer).to(head.dtype),
            head.target,
            None if head.class_weight is None else head.class_weight.to(head.dtype),
            ignore_index=head.ignore_index,
            reduction=head.reduction,
            label_smoothing=head.label_smoothing,
        )

    @classmethod
    def record(cls, *arguments: Any) -> Tensor:
        head = Head(*arguments)
        if torch._C._are_functorch_transforms_active() or not is_reverse_mode_only():
            return cls.reference(*arguments)
        wanted = [x is not None and x.requires_grad and torch.is_grad_enabled() for x in head[:3]]
        # Gradients found now spare the backward pass a product. But an upstream gradient by token
        # cannot be applied to their sum afterwards, and float16 would underflow without its own.
        late = head.reduction == "none" or head.product_dtype is torch.float16
        if late or not any(wanted) or is_saving_memory():
            return super().record(*arguments)
        with torch._C._AutoDispatchBelowAutograd():
            value, *grads = HeadWithGradients.op(*head[:5], None, *head[5:], wanted)
        return cls.attach(value, arguments, *grads)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor | None) -> tuple:
        saved, wanted = ctx.saved_tensors, list(ctx.needs_input_grad[:3])
        tensors, grads = saved[:5], saved[5:]
        if upstream is None:
            return (None,) * 6
        if torch.is_grad_enabled() or ctx.needs_input_grad[4] or not is_reverse_mode_only():

            def function(*tensors: Any) -> Tensor:
                return LinearCrossEntropy.reference(*tensors, *ctx.settings)

            return *pull_back(function, tensors, ctx.needs_input_grad, upstream), None
        if not grads:
            with torch._C._AutoDispatchBelowAutograd():
                grads = HeadWithGradients.op(*tensors, upstream, *ctx.settings, wanted)[1:]
        elif not _is_last_use(upstream):
            grads = [grad * upstream for grad in grads]
        elif upstream.item() != 1:
            grads = [grad.mul_(upstream) for grad in grads]
        kept = [grad if is_wanted else None for grad, is_wanted in zip(grads, wanted, strict=True)]
        return *kept, None, None, None


def _is_last_use(upstream: Tensor) -> bool:
    """The saved gradients are real tensors, and no later backward pass will ask for them."""
    return (
        is_eager()
        and torch._C._has_storage(upstream)
        and not torch._C._autograd._get_current_graph_task_keep_graph()
    )
