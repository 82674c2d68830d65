// Versions that have a rule of their own, and the diagnostics of control flow, recurrence and randomness.
// RUN: tmpatch-opt %s --tmpatch --split-input-file --verify-diagnostics | FileCheck %s

// CHECK-LABEL: @batched_scan
// CHECK: torch.prim.Loop %int2
// CHECK: torch.prim.Loop %int5
// CHECK: ^bb0(%{{.+}}: !torch.int, %[[STATE:arg[0-9]+]]:
// CHECK: %[[NEXT:.+]] = torch.operator "onnx.Add"(%[[STATE]],
// CHECK: iter(%[[NEXT]]
!s = !torch.vtensor<[2,3],f32>
!x = !torch.vtensor<[2,5,3],f32>
!row = !torch.vtensor<[3],f32>
func.func @batched_scan(%s: !s, %x: !x) -> !s attributes {torch.onnx_meta.opset_version = 8 : si64} {
  %none = torch.constant.none
  %y = torch.operator "onnx.Scan"(%none, %s, %x) {torch.onnx.num_scan_inputs = 1 : si64} : (!torch.none, !s, !x) -> !s {
  ^bb0(%a: !row, %b: !row):
    %t = torch.operator "onnx.Add"(%a, %b) : (!row, !row) -> !row
    torch.operator_terminator %t : !row
  }
  return %y : !s
}

// -----

!x = !torch.vtensor<[3],f32>
// CHECK-LABEL: @dropout_that_trains
// CHECK: torch.aten.uniform
func.func @dropout_that_trains(%x: !x) -> !x attributes {torch.onnx_meta.opset_version = 6 : si64} {
  %y = torch.operator "onnx.Dropout"(%x) : (!x) -> !x
  return %y : !x
}

// CHECK-LABEL: @dropout_that_cannot_train
// CHECK-NEXT: return %arg0
func.func @dropout_that_cannot_train(%x: !x) -> !x attributes {torch.onnx_meta.opset_version = 10 : si64} {
  %y = torch.operator "onnx.Dropout"(%x) : (!x) -> !x
  return %y : !x
}

// -----

!x = !torch.vtensor<[3],f32>
!list = !torch.list<vtensor<[1],f32>>
// CHECK-LABEL: @length_of_a_split
// CHECK: torch.vtensor.literal(dense<3> : tensor<si64>)
func.func @length_of_a_split(%x: !x) -> !torch.vtensor<[],si64> attributes {torch.onnx_meta.opset_version = 18 : si64} {
  %s = torch.operator "onnx.SplitToSequence"(%x) : (!x) -> !list
  %n = torch.operator "onnx.SequenceLength"(%s) : (!list) -> !torch.vtensor<[],si64>
  return %n : !torch.vtensor<[],si64>
}

// CHECK-LABEL: @a_tensor_is_present
// CHECK: torch.vtensor.literal(dense<true> : tensor<i1>)
func.func @a_tensor_is_present(%x: !x) -> !torch.vtensor<[],i1> attributes {torch.onnx_meta.opset_version = 18 : si64} {
  %y = torch.operator "onnx.OptionalHasElement"(%x) : (!x) -> !torch.vtensor<[],i1>
  return %y : !torch.vtensor<[],i1>
}

// -----

!x = !torch.vtensor<[1,1,1],f32>
!list = !torch.list<vtensor<[1,1,1],f32>>
func.func @refused(%x: !x) -> (!list, !x) attributes {torch.onnx_meta.opset_version = 18 : si64} {
  // expected-error @+1 {{a compiled function cannot return sequence}}
  %s = torch.operator "onnx.SequenceConstruct"(%x) : (!x) -> !list
  // expected-error @+1 {{direction must be one of}}
  %y = torch.operator "onnx.RNN"(%x, %x, %x) {torch.onnx.direction = "up"} : (!x, !x, !x) -> !torch.vtensor
  // expected-error @+1 {{from [batch, classes]}}
  %k = torch.operator "onnx.Multinomial"(%x) : (!x) -> !torch.vtensor
  return %s, %x : !list, !x
}
