"""Take MiniLM from Hugging Face to a .vmfb and an .irpa, serve it, and compare it with onnxruntime.

    python examples/sentence_embeddings.py FOLDER

Needs tmpatch's `iree` extra and huggingface_hub. The compiled files stay in the folder.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download

import tmpatch

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
VOCABULARY, LONGEST_TEXT = 30522, 512


def tokens(batch: int, length: int) -> dict[str, np.ndarray]:
    """Random tokens, where a real program has its tokenizer's."""
    ids = np.random.default_rng(0).integers(VOCABULARY, size=(batch, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def main(folder: Path) -> None:
    model, compiled = hf_hub_download(REPOSITORY, "onnx/model.onnx"), folder / "minilm.vmfb"
    folder.mkdir(parents=True, exist_ok=True)
    if not compiled.exists():
        subprocess.run(["tmpatch", "compile", model, "-o", compiled, "--externalize-params"], check=True)

    session, peer = tmpatch.Session(compiled), onnxruntime.InferenceSession(model)

    too_long, unknown_token = tokens(1, LONGEST_TEXT + 1), tokens(1, 8)
    unknown_token["input_ids"][0, 1] = VOCABULARY
    for feeds in (too_long, unknown_token):
        try:
            session.run(None, feeds)
        except tmpatch.RunError as error:
            print(f"refused: {error}")
        else:
            sys.exit("a bad input was not refused")

    for feeds in (tokens(1, 1), tokens(3, 17), tokens(1, LONGEST_TEXT)):
        (ours,), (theirs,) = session.run(None, feeds), peer.run(None, feeds)
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-4)
        print(f"{list(ours.shape)}: matches onnxruntime, within {np.abs(ours - theirs).max():.1e}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "."))
