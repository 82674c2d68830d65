"""Take MiniLM from Hugging Face to a .vmfb and an .irpa, serve it, and compare it with onnxruntime.

    python examples/sentence_embeddings.py FOLDER

Needs tmpatch's `iree` extra, huggingface_hub and tokenizers. The compiled files stay in the folder.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import tmpatch

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
BATCHES = [
    ["Hello."],
    ["A cat sat on the mat.", "The kitten lay on a rug.", "Prices rose sharply in the spring."],
    ["The compiled model takes any batch and any length. " * 20] * 2,
]


def encode(tokenizer: Tokenizer, texts: list[str]) -> dict[str, np.ndarray]:
    encoded = tokenizer.encode_batch(texts)
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    return {name: np.array([getattr(each, field) for each in encoded]) for name, field in fields.items()}


def main(folder: Path) -> None:
    model, compiled = hf_hub_download(REPOSITORY, "onnx/model.onnx"), folder / "minilm.vmfb"
    folder.mkdir(parents=True, exist_ok=True)
    if not compiled.exists():
        subprocess.run(["tmpatch", "compile", model, "-o", compiled, "--externalize-params"], check=True)

    session, peer = tmpatch.Session(compiled), onnxruntime.InferenceSession(model)
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.no_truncation()
    tokenizer.enable_padding()

    too_long, unknown_token = encode(tokenizer, ["word " * 600]), encode(tokenizer, ["Hello."])
    unknown_token["input_ids"][0, 1] = tokenizer.get_vocab_size()
    for feeds in (too_long, unknown_token):
        try:
            session.run(None, feeds)
        except tmpatch.RunError as error:
            print(f"refused: {error}")
        else:
            sys.exit("a bad input was not refused")

    for texts in BATCHES:
        feeds = encode(tokenizer, texts)
        (ours,), (theirs,) = session.run(None, feeds), peer.run(None, feeds)
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-4)
        print(f"{list(ours.shape)}: matches onnxruntime, within {np.abs(ours - theirs).max():.1e}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "."))
