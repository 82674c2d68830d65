"""From a forward model to a training step, and from trained weights back to the model. All of it is ONNX."""
