// A function pass nests by itself, with two dashes or one, and in a textual pipeline.
// RUN: tmpatch-opt %s --convert-torch-onnx-to-torch | FileCheck %s
// RUN: tmpatch-opt -convert-torch-onnx-to-torch -canonicalize="max-iterations=2 top-down=true" < %s | FileCheck %s
// RUN: tmpatch-opt %s --pass-pipeline='builtin.module(func.func(convert-torch-onnx-to-torch,cse))' | FileCheck %s

// Bytecode and the generic form are read back, by stock too.
// RUN: tmpatch-opt %s --emit-bytecode -o %t.bc
// RUN: tmpatch-opt %t.bc --mlir-print-op-generic | torch-mlir-opt --convert-torch-onnx-to-torch | FileCheck %s

// CHECK: torch.aten.relu %arg0
func.func @relu(%x: !torch.vtensor<[2],f32>) -> !torch.vtensor<[2],f32> attributes {torch.onnx_meta.opset_version = 17 : si64} {
  %y = torch.operator "onnx.Relu"(%x) : (!torch.vtensor<[2],f32>) -> !torch.vtensor<[2],f32>
  return %y : !torch.vtensor<[2],f32>
}
