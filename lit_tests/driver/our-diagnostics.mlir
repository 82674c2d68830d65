// DEFINE: %{opt} = tmpatch-opt %s --load-rules %S/Inputs/opt_rules.py --expand-twice --split-input-file
// RUN: %{opt} --verify-diagnostics
// RUN: rm -f %t && not %{opt} -o %t 2>&1 | FileCheck %s
// RUN: not test -e %t

!t = !torch.vtensor<[2],f32>
func.func @refused(%x: !t) -> !t attributes {torch.onnx_meta.opset_version = 18 : si64, torch.onnx_meta.opset_versions = {demo = 1 : si64}} {
  // CHECK: our-diagnostics.mlir:10:8: error: demo.Twice (opset 1) is unsupported: that mode has no meaning
  // expected-error @+1 {{that mode has no meaning}}
  %y = torch.operator "onnx.demo.Twice"(%x) {torch.onnx.mode = "refuse"} : (!t) -> !t
  return %y : !t
}

// -----

!t = !torch.vtensor<[2],f32>
func.func @declined(%x: !t) -> !t attributes {torch.onnx_meta.opset_version = 18 : si64, torch.onnx_meta.opset_versions = {demo = 1 : si64}} {
  // expected-remark @below {{expand_twice declined Twice: not in that mode}}
  %y = torch.operator "onnx.demo.Twice"(%x) {torch.onnx.mode = "decline"} : (!t) -> !t
  return %y : !t
}
