"""Run libraries that open their own onnxruntime session, unmodified, on ours, and compare their answers.

pip install ".[applications]"; python -m e2e.applications [NAME...]
"""

import argparse
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

import tmpatch

ROOT = Path(__file__).parents[1]
LINES = ("Invoice 2041 is due on Friday", "Total: 318.50 EUR", "Thank you", "Keep this page for your records")
SCORE_TOLERANCE = 2e-3


def rapidocr():
    import rapidocr
    from PIL import Image, ImageDraw, ImageFont

    # The models in its wheel, by path, so that it downloads nothing.
    models = Path(rapidocr.__file__).with_name("models")
    paths = {
        f"{part}.model_path": str(next(models.glob(f"*_{part.lower()}_*.onnx")))
        for part in ("Det", "Cls", "Rec")
    }
    engine = rapidocr.RapidOCR(params=paths | {"Global.log_level": "error"})

    def read(width, lines):
        page = Image.new("RGB", (width, 480), "white")
        ImageDraw.Draw(page).multiline_text(
            (30, 30), "\n".join(lines), "black", ImageFont.load_default(32), spacing=40
        )
        return engine(np.array(page))

    def answer():
        pages = [read(640, LINES), read(800, LINES[1:]), read(560, LINES[:2])]
        return [page.txts for page in pages], [score for page in pages for score in page.scores]

    return answer


def magika():
    from magika import Magika

    engine = Magika()
    paths = [ROOT / name for name in ("README.md", "pyproject.toml", "conftest.py", ".ci/run")]

    def answer():
        results = engine.identify_paths(paths)
        return [str(result.output.label) for result in results], [result.score for result in results]

    return answer


def silero_vad():
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    model, rate = load_silero_vad(onnx=True), 16000
    # A vowel's harmonics at a wavering pitch, in syllables, with silence between.
    seconds = np.arange(6 * rate) / rate
    phase = 2 * np.pi * np.cumsum(130 + 25 * np.sin(5 * seconds)) / rate
    gains = {
        k: sum(np.exp(-(((130 * k - hertz) / 150) ** 2)) for hertz in (700, 1200, 2600)) for k in range(1, 25)
    }
    vowel = sum(gain * np.sin(k * phase) for k, gain in gains.items())
    audio = torch.tensor(0.1 * vowel * np.sin(11 * seconds) ** 2 * (seconds % 3 < 2), dtype=torch.float32)

    def answer():
        return get_speech_timestamps(audio, model), model.audio_forward(audio, rate)[0].tolist()

    return answer


APPLICATIONS = {each.__name__: each for each in (rapidocr, magika, silero_vad)}


def _measure(name, is_ours):
    if is_ours:
        tmpatch.replace_onnxruntime()
    answer = APPLICATIONS[name]()
    answer()  # A library may open its sessions on first use.
    start = time.perf_counter()
    found, scores = answer()
    seconds = time.perf_counter() - start
    assert ("iree.runtime" in sys.modules) == is_ours
    return found, scores, f"{seconds:.2f} s, {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10} MB"


def _in_a_fresh_process(name, is_ours):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_measure, name, is_ours).result()


def _agrees(name):
    found, scores, cost = _in_a_fresh_process(name, is_ours=True)
    expected, their_scores, their_cost = _in_a_fresh_process(name, is_ours=False)
    agrees = bool(found) and found == expected and np.allclose(scores, their_scores, 0, SCORE_TOLERANCE)
    print(f"{name}: {'agrees' if agrees else 'DIFFERS'}\n  tmpatch, {cost}: {found}")
    print(f"  onnxruntime, {their_cost}: {expected}", flush=True)
    return agrees


def main():
    parser = argparse.ArgumentParser(prog="python -m e2e.applications", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: all of {', '.join(APPLICATIONS)}")
    names = parser.parse_args().names or list(APPLICATIONS)
    if unknown := [name for name in names if name not in APPLICATIONS]:
        parser.error(f"there is no application {unknown[0]!r}")
    return [_agrees(name) for name in names].count(False)


if __name__ == "__main__":
    sys.exit(main())
