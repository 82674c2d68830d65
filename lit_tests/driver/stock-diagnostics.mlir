// RUN: tmpatch-opt %s --split-input-file --verify-diagnostics --convert-torch-onnx-to-torch | FileCheck %s
// RUN: not tmpatch-opt %s --split-input-file 2>&1 | FileCheck %s --check-prefix=PLAIN

// PLAIN: stock-diagnostics.mlir:7:10: error: use of undeclared SSA value name
func.func @undeclared() -> i32 {
  // expected-error @+1 {{use of undeclared SSA value}}
  return %missing : i32
}

// -----

// expected-error-re @below {{function is missing {{.*}}opset_version}}
func.func @no_opset(%x: !torch.vtensor<[2],f32>) -> !torch.vtensor<[2],f32> {
  %y = torch.operator "onnx.Relu"(%x) : (!torch.vtensor<[2],f32>) -> !torch.vtensor<[2],f32>
  return %y : !torch.vtensor<[2],f32>
}

// -----

// CHECK: func.func @fine
func.func @fine() attributes {torch.onnx_meta.opset_version = 17 : si64} {
  return
}
