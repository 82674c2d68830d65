"""Train a small CNN with BatchNormalization on scikit-learn's digits, and score the result under onnxruntime.

Needs `pip install ".[iree]" scikit-learn`, and no PyTorch. The trained model goes to the path given, or digits.onnx.
"""

import sys

import numpy as np
import onnx
import onnxruntime
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import tmpatch

EPOCHS, BATCH, RATE = 10, 32, 0.01
NETWORK = """
<ir_version: 10, opset_import: ["" : 21]>
digits (float[batch,1,8,8] image) => (float[batch,10] scores) {
    edges = Conv<pads = [1, 1, 1, 1]>(image, kernel1)
    normal1 = BatchNormalization(edges, scale1, bias1, mean1, var1)
    active1 = Relu(normal1)
    shapes = Conv<pads = [1, 1, 1, 1]>(active1, kernel2)
    normal2 = BatchNormalization(shapes, scale2, bias2, mean2, var2)
    active2 = Relu(normal2)
    pooled = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(active2)
    features = Flatten(pooled)
    scores = Gemm<transB = 1>(features, weight, bias)
}
"""


def untrained(random: np.random.Generator) -> onnx.ModelProto:
    """As an exporter would write it for inference."""
    shapes = {"kernel1": (16, 1, 3, 3), "kernel2": (32, 16, 3, 3), "weight": (10, 512)}
    weights = {name: random.normal(0, np.prod(shape[1:]) ** -0.5, shape) for name, shape in shapes.items()}
    weights["bias"] = np.zeros(10)
    for layer, channels in ((1, 16), (2, 32)):
        weights |= {f"{name}{layer}": np.ones(channels) for name in ("scale", "var")}
        weights |= {f"{name}{layer}": np.zeros(channels) for name in ("bias", "mean")}
    model = onnx.parser.parse_model(NETWORK)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.float32(w), n) for n, w in weights.items())
    return model


def train(
    model: onnx.ModelProto, images: np.ndarray, labels: np.ndarray, random: np.random.Generator
) -> dict[str, np.ndarray]:
    step = tmpatch.training_step(model, optimizer="adamw", training_mode=True, dims={"batch": BATCH})
    print("compiling the step", flush=True)
    session, state = tmpatch.Session(step.model), dict(step.state)
    for epoch in range(EPOCHS):
        state["optimizer/learning_rate"] = np.array(RATE * (1 - epoch / EPOCHS), np.float32)
        batches = random.permutation(len(images))[len(images) % BATCH :].reshape(-1, BATCH)
        for count, rows in enumerate(batches, 1):
            loss, *new = session.run(None, {"image": images[rows], "target": labels[rows], **state})
            state = dict(zip(state, new))
            line = f"epoch {epoch + 1:2}/{EPOCHS}, batch {count:2}/{len(batches)}, loss {loss:7.4f}"
            print(line, end="\r", flush=True)
    print()
    return state


def main() -> None:
    digits, random = load_digits(), np.random.default_rng(0)
    images, test_images, labels, test_labels = train_test_split(
        np.float32(digits.images[:, None] / 16), np.int64(digits.target), test_size=0.25, random_state=0
    )
    model, path = untrained(random), sys.argv[1] if len(sys.argv) > 1 else "digits.onnx"
    tmpatch.write_weights(model, train(model, images, labels, random), path)

    accuracies = []
    for name, open_model in (("tmpatch", tmpatch.Session), ("onnxruntime", onnxruntime.InferenceSession)):
        (scores,) = open_model(path).run(None, {"image": test_images})
        accuracies.append(np.mean(scores.argmax(1) == test_labels))
        print(f"{path} under {name}: {accuracies[-1]:.1%} of {len(test_labels)} test images")
    if accuracies[0] != accuracies[1] or accuracies[0] < 0.95:
        sys.exit("the two differ, or are under 95%")


if __name__ == "__main__":
    main()
