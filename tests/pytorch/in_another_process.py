"""Run by test_tracing.py. Importing `op_db` changes PyTorch's flags and Hypothesis's settings."""

import sys
import warnings

import pytest
import torch
from comparing import assert_same
from torch.testing import assert_close

from fastloss.torch import functional


def check_saved_program(folder):
    inputs, expected = torch.load(f"{folder}/results.pt")
    assert_close(torch.export.load(f"{folder}/program.pt2").module()(*inputs), expected)


def check_pytorchs_samples():
    from torch.testing._internal.common_methods_invocations import op_db

    names = {name for name, x in vars(functional).items() if hasattr(x, "__prepare_scriptable__")}
    operators = [op for op in op_db if op.name.removeprefix("nn.functional.") in names]
    assert len({op.name for op in operators}) == len(names) == 10
    for op in operators:
        if op.name.endswith("linear_cross_entropy") and op.variant_test_name:
            continue  # The same samples with PyTorch's own chunking, which test_head.py has.
        name = op.name.removeprefix("nn.functional.")
        pair, fused = (getattr(functional, name), getattr(torch.nn.functional, name)), 0
        for sample in op.sample_inputs("cpu", torch.float64, requires_grad=True):
            assert_same(*pair, sample.input, *sample.args, **sample.kwargs)
            # Their targets require a gradient, which would leave the kernels untried.
            rest = [x.detach() if torch.is_tensor(x) else x for x in sample.args]
            fused += assert_same(*pair, sample.input, *rest, **sample.kwargs)
        assert fused, name
        for bad in op.error_inputs("cpu") if op.error_inputs_func else ():
            with pytest.raises(bad.error_type, match=bad.error_regex):
                pair[0](bad.sample_input.input, *bad.sample_input.args, **bad.sample_input.kwargs)


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # The samples broadcast their targets on purpose.
    functional._FEWEST_ELEMENTS = 0
    check_saved_program(sys.argv[1])
    check_pytorchs_samples()
