// DEFINE: %{opt} = tmpatch-opt %s --load-rules %S/Inputs/opt_rules.py
// RUN: %{opt} --tmpatch --cse | FileCheck %s
// RUN: %{opt} --pass-pipeline='builtin.module(func.func(expand-twice,cse))' | FileCheck %s

// Passes run in the order of their flags.
// RUN: %{opt} --cse --expand-twice --mlir-print-ir-after-all 2>&1 | FileCheck %s --check-prefix=ORDER
// ORDER: IR Dump After CSE
// ORDER: onnx.demo.Twice
// ORDER: IR Dump After expand-twice
// ORDER-COUNT-2: torch.aten.add

// RUN: %{opt} --list-passes | FileCheck %s --check-prefix=LIST
// LIST: --expand-twice{{ +}}Add a tensor to itself
// LIST: --convert-torch-onnx-to-torch

// CHECK-COUNT-2: torch.aten.add
// CHECK-NEXT: return
!t = !torch.vtensor<[2],f32>
func.func @f(%x: !t) -> (!t, !t) attributes {torch.onnx_meta.opset_version = 18 : si64, torch.onnx_meta.opset_versions = {demo = 1 : si64}} {
  %a = torch.operator "onnx.demo.Twice"(%x) : (!t) -> !t
  %b = torch.operator "onnx.demo.Twice"(%x) {torch.onnx.mode = "sum"} : (!t) -> !t
  return %a, %b : !t, !t
}
