"""Generate text with SmolLM2, whose cache stays bound from step to step, and compare the tokens with onnxruntime's.

pip install ".[iree]" onnxruntime-genai torch transformers onnx-ir
python -m onnxruntime_genai.models.builder -m HuggingFaceTB/SmolLM2-135M-Instruct -o smollm2 -p fp32 -e cpu \\
    --extra_options hf_token=false
python examples/generate_text.py smollm2
"""

import sys
import time

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

import tmpatch

PROMPT = "The three largest cities of France are"
NEW_TOKENS = 24
HEADS, HEAD_SIZE = 3, 64


def generate(session, prompt: list[int]) -> list[int]:
    """Greedily. The same code serves both kinds of session."""
    inputs = [value.name for value in session.get_inputs()]
    past = [name for name in inputs if name.startswith("past_key_values")]
    binding = session.io_binding()
    for name in past:
        binding.bind_cpu_input(name, np.zeros((1, HEADS, 0, HEAD_SIZE), np.float32))
    tokens, seen = list(prompt), 0
    for _ in range(NEW_TOKENS):
        step = {
            "input_ids": np.int64([tokens[seen:]]),
            "attention_mask": np.ones((1, len(tokens)), np.int64),
            "position_ids": np.int64([range(seen, len(tokens))]),
        }
        for name in step.keys() & inputs:
            binding.bind_cpu_input(name, step[name])
        for name in ["logits", *(name.replace("past_key_values", "present") for name in past)]:
            binding.bind_output(name)
        session.run_with_iobinding(binding)
        logits, *cache = binding.get_outputs()
        for name, value in zip(past, cache):
            binding.bind_ortvalue_input(name, value)
        seen = len(tokens)
        tokens.append(int(logits.numpy()[0, -1].argmax()))
    return tokens


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    model, tokenizer = f"{sys.argv[1]}/model.onnx", Tokenizer.from_file(f"{sys.argv[1]}/tokenizer.json")
    sessions = {
        "tmpatch": tmpatch.Session(model, externalize_params=True),
        "onnxruntime": onnxruntime.InferenceSession(model),
    }
    answers = []
    for name, session in sessions.items():
        start = time.perf_counter()
        answers.append(generate(session, tokenizer.encode(PROMPT).ids))
        print(f"{name}, in {time.perf_counter() - start:.1f} s: {tokenizer.decode(answers[-1])!r}")
    if answers[0] != answers[1]:
        sys.exit("the tokens differ")


if __name__ == "__main__":
    main()
