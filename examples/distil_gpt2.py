"""Distil GPT-2 into DistilGPT2 for a few steps, with PyTorch's losses and then with fastloss's.

Needs `pip install transformers`, and downloads 0.9 GB from Hugging Face on its first run.

    python examples/distil_gpt2.py [--steps 5] [--divergence forward|reverse|js] [--text FILE]
"""

import argparse
import math
import statistics
import time
from pathlib import Path

import torch
import torch.nn.functional
from transformers import AutoModelForCausalLM, AutoTokenizer

import fastloss.torch.functional

TEACHER, STUDENT = "openai-community/gpt2", "distilbert/distilgpt2"
TEMPERATURE, BATCH, TOKENS = 2.0, 2, 128


def distillation_by_hand(student, teacher, *, temperature, divergence):
    def kl(log_p, log_q):
        return torch.nn.functional.kl_div(log_q, log_p, reduction="batchmean", log_target=True)

    log_q, log_p = ((logits / temperature).log_softmax(-1) for logits in (student, teacher))
    if divergence == "js":
        log_m = torch.logaddexp(log_p, log_q) - math.log(2)
        return temperature**2 * (kl(log_p, log_m) + kl(log_q, log_m)) / 2
    return temperature**2 * (kl(log_p, log_q) if divergence == "forward" else kl(log_q, log_p))


LOSSES = {
    "PyTorch": (distillation_by_hand, torch.nn.functional.cross_entropy),
    "fastloss": (fastloss.torch.functional.distillation, fastloss.torch.functional.cross_entropy),
}


def train(teacher, batches, divergence, distillation, cross_entropy):
    """Each step's loss and seconds. The models stay in evaluation mode, so there is no dropout."""
    student = AutoModelForCausalLM.from_pretrained(STUDENT)
    optimizer = torch.optim.AdamW(student.parameters(), lr=2e-5, fused=True)
    history = []
    for batch in batches:
        start = time.perf_counter()
        tokens, following = batch[:, :-1], batch[:, 1:].flatten()
        with torch.no_grad():
            taught = teacher(tokens, use_cache=False).logits.flatten(0, 1)
        logits = student(tokens, use_cache=False).logits.flatten(0, 1)
        soft = distillation(logits, taught, temperature=TEMPERATURE, divergence=divergence)
        loss = 0.8 * soft + 0.2 * cross_entropy(logits, following)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        history.append((loss.item(), time.perf_counter() - start))
    return history


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=5)
    parser.add_argument("--divergence", choices=["forward", "reverse", "js"], default="forward")
    parser.add_argument("--text", type=Path, default=Path(__file__).parents[1] / "docs/usage.md")
    options = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(TEACHER)
    tokens = torch.tensor(tokenizer(options.text.read_text("utf-8"), verbose=False).input_ids)
    positions = torch.arange(options.steps * BATCH * (TOKENS + 1)) % len(tokens)
    batches = tokens[positions].reshape(options.steps, BATCH, TOKENS + 1)
    teacher = AutoModelForCausalLM.from_pretrained(TEACHER)
    theirs, ours = (train(teacher, batches, options.divergence, *pair) for pair in LOSSES.values())

    print("step   PyTorch  fastloss")
    for step, ((their_loss, _), (our_loss, _)) in enumerate(zip(theirs, ours, strict=True), 1):
        print(f"{step:4} {their_loss:9.4f} {our_loss:9.4f}")
    before, after = (statistics.median(seconds for _, seconds in run) for run in (theirs, ours))
    print(f"a step {before:6.2f} s {after:7.2f} s   {before / after:.2f}x")


if __name__ == "__main__":
    main()
