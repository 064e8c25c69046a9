"""fastloss in PyTorch: stand-ins for `torch.nn` and `torch.nn.functional`, and `wrap`."""

from fastloss._core.extras import needs_extra

with needs_extra("torch", "torch ml_dtypes"):
    from fastloss.torch import functional as functional
    from fastloss.torch import nn as nn
    from fastloss.torch._wrap import wrap

__all__ = ["wrap"]
