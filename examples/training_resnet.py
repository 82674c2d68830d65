"""Export ResNet-50 with its published weights in training mode, lower it, and compare it with onnxruntime.

Needs tmpatch's `iree` extra, torch and transformers. The weights come from Hugging Face.
"""

import sys
import tempfile
from pathlib import Path

import torch
from transformers import ResNetForImageClassification

import tmpatch


class Logits(torch.nn.Module):
    def __init__(self, network: torch.nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return self.network(image).logits


def export(path: Path) -> None:
    torch.onnx.export(
        Logits(ResNetForImageClassification.from_pretrained("microsoft/resnet-50")),
        (torch.randn(2, 3, 224, 224),),
        path,
        input_names=["image"],
        output_names=["logits"],
        opset_version=14,
        training=torch.onnx.TrainingMode.TRAINING,
        do_constant_folding=False,
        dynamo=False,
    )


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "resnet50_training.onnx"
        export(path)
        print("stock alone lowers it:", tmpatch.check(path, stock=True).ok)
        result = tmpatch.verify(path, to="iree-cpu")
    for output in result.outputs:
        print(output)
    print("with tmpatch it matches onnxruntime:", result.ok)
    return 0 if result.ok else 1


if __name__ == "__main__":
    sys.exit(main())
