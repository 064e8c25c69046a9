"""What PyTorch is doing around a call: running it, tracing it, or transforming it."""

from torch import _C
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling


def is_eager() -> bool:
    """Nothing records or transforms operations, so a kernel may run without the dispatcher."""
    return not (
        is_dynamo_compiling()
        or _C._len_torch_dispatch_stack()
        or _C._is_torch_function_mode_enabled()
        or _C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or _C._is_tracing()
    )


def is_reverse_mode_only() -> bool:
    """No forward-mode differentiation is under way, and no `torch.func` transform but `grad`."""
    transforms = _C._functorch.get_interpreter_stack() or ()
    return forward_ad._current_level < 0 and all(
        transform.key() == _C._functorch.TransformType.Grad for transform in transforms
    )


def needs_pytorchs_operations() -> bool:
    """They are batched under `vmap`, have every derivative, and run where a `jit.trace` does."""
    if is_dynamo_compiling():
        return _C._are_functorch_transforms_active()
    return _C._is_tracing() or (
        _C._are_functorch_transforms_active() and not is_reverse_mode_only()
    )


def is_saving_memory() -> bool:
    """Checkpointing or offloading is on, so nothing should be computed early and kept."""
    return _C._autograd._top_saved_tensors_default_hooks(False) is not None
