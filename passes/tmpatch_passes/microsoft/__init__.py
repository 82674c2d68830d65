"""The contrib ops of onnxruntime, in the domain com.microsoft."""
