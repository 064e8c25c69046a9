"""Loss functions and their gradients for NumPy, computed by fused SIMD kernels."""

from importlib.util import find_spec as _find_spec

__version__ = "0.1.0"

if _find_spec("fastloss._kernels.cpu") is None:
    raise ImportError(
        f"fastloss was imported from {__path__[0]}, where its kernels are not built. In that "
        "clone run `pip install -e .` or `make build`; to use an installed copy, start Python "
        "from another folder."
    )

from fastloss._runtime import get_num_threads, set_num_threads, show_config

__all__ = ["get_num_threads", "set_num_threads", "show_config"]
