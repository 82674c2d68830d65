// RUN: tmpatch-opt %s -p 'tmpatch,cse' --mlir-print-ir-before=tmpatch --mlir-print-ir-after=cse --verify-each=false \
// RUN:   --mlir-print-debuginfo=false --emit-bytecode=true --emit-bytecode-version=1 -o %t 2>&1 | FileCheck %s
// RUN: tmpatch-opt %t --tmpatch --canonicalize --mlir-print-ir-after=tmpatch,canonicalize --mlir-print-ir-after-change \
// RUN:   2>&1 | FileCheck %s --check-prefix=CHANGE
// RUN: not tmpatch-opt %s --cse --tmpatch=keep=Reciprocal --torch-verify-linalg-on-tensors-backend-contract \
// RUN:   --mlir-print-ir-after-failure 2>&1 | FileCheck %s --check-prefix=FAILURE
// RUN: tmpatch-opt %s --torch-verify-linalg-on-tensors-backend-contract --verify-diagnostics=only-expected
// RUN: echo | tmpatch-opt --tmpatch | FileCheck %s --check-prefix=EMPTY
// RUN: tmpatch-opt %s --tmpatch --tmpatch-to-torch | FileCheck %s --check-prefix=SHORT

// CHECK: IR Dump Before tmpatch
// CHECK: onnx.Reciprocal
// CHECK-NOT: After tmpatch
// CHECK: IR Dump After cse
// CHECK: torch.aten.div.Tensor
// CHECK-NOT: IR Dump

// CHANGE-NOT: After tmpatch
// CHANGE: func.func @f

// FAILURE-NOT: After {{CSE|tmpatch}}
// FAILURE: IR Dump After {{.*}} Failed

// EMPTY: module {

// SHORT-NOT: torch.operator
// SHORT: torch.aten.relu
func.func @f(%x: !torch.vtensor<[2],f32>) -> !torch.vtensor<[2],f32>
    attributes {torch.onnx_meta.opset_version = 17 : si64} {
  %t = torch.operator "onnx.Reciprocal"(%x) : (!torch.vtensor<[2],f32>) -> !torch.vtensor<[2],f32>
  %y = torch.operator "onnx.Relu"(%t) : (!torch.vtensor<[2],f32>) -> !torch.vtensor<[2],f32>
  return %y : !torch.vtensor<[2],f32>
}
