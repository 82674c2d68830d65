// Versions that have a rule of their own, and the diagnostics of these families.
// RUN: tmpatch-opt %s --tmpatch --split-input-file --verify-diagnostics | FileCheck %s

// CHECK-LABEL: @one_column_serves_every_key
// CHECK-NOT: constant_pad_nd
// CHECK: torch.aten.broadcast_to
// CHECK: torch.aten.exp
!x = !torch.vtensor<[1,2,3,4],f32>
!mask = !torch.vtensor<[3,1],f32>
func.func @one_column_serves_every_key(%x: !x, %mask: !mask) -> !x attributes {torch.onnx_meta.opset_version = 23 : si64} {
  %y = torch.operator "onnx.Attention"(%x, %x, %x, %mask) : (!x, !x, !x, !mask) -> !x
  return %y : !x
}

// -----

// CHECK-LABEL: @upsample_by_attribute
// CHECK: %[[Y:.+]] = torch.aten.index_select %arg0, {{.*}} -> !torch.vtensor<[1,1,4],f32>
// CHECK: return %[[Y]] :
!x = !torch.vtensor<[1,1,2],f32>
!y = !torch.vtensor<[1,1,4],f32>
func.func @upsample_by_attribute(%x: !x) -> !y attributes {torch.onnx_meta.opset_version = 7 : si64} {
  %y = torch.operator "onnx.Upsample"(%x) {torch.onnx.scales = [1.0 : f32, 1.0 : f32, 2.0 : f32]} : (!x) -> !y
  return %y : !y
}

// -----

// CHECK-LABEL: @upsample_by_input
// CHECK: torch.aten.index_select %arg0,
// CHECK-LABEL: @resize_by_scales
// CHECK: torch.aten.index_select %arg0,
!x = !torch.vtensor<[2],f32>
!s = !torch.vtensor<[1],f32>
!y = !torch.vtensor<[?],f32>
func.func @upsample_by_input(%x: !x, %s: !s) -> !y attributes {torch.onnx_meta.opset_version = 9 : si64} {
  %y = torch.operator "onnx.Upsample"(%x, %s) : (!x, !s) -> !y
  return %y : !y
}
func.func @resize_by_scales(%x: !x, %s: !s) -> !y attributes {torch.onnx_meta.opset_version = 10 : si64} {
  %y = torch.operator "onnx.Resize"(%x, %s) : (!x, !s) -> !y
  return %y : !y
}

// -----

// CHECK-LABEL: @dft_by_attribute
// CHECK: torch.aten.mm {{.*}} -> !torch.vtensor<[1,16],f64>
!x = !torch.vtensor<[1,8,1],f32>
!y = !torch.vtensor<[1,8,2],f32>
func.func @dft_by_attribute(%x: !x) -> !y attributes {torch.onnx_meta.opset_version = 17 : si64} {
  %y = torch.operator "onnx.DFT"(%x) : (!x) -> !y
  return %y : !y
}

// -----

!x = !torch.vtensor<[1,3,8],f32>
!i = !torch.vtensor<[1],si32>
!w = !torch.vtensor<[3,3,9],f32>
func.func @refused(%x: !x, %i: !i, %w: !w) attributes {
    torch.onnx_meta.opset_version = 23 : si64, torch.onnx_meta.opset_versions = {com.microsoft = 1 : si64}} {
  // expected-error @+1 {{8 does not divide evenly among 3 heads}}
  %0 = torch.operator "onnx.Attention"(%x, %x, %x) {torch.onnx.q_num_heads = 3 : si64, torch.onnx.kv_num_heads = 3 : si64} : (!x, !x, !x) -> !x
  // expected-error @+1 {{seqlens_k and total_sequence_length are required}}
  %1 = torch.operator "onnx.com.microsoft.GroupQueryAttention"(%x) {torch.onnx.num_heads = 2 : si64, torch.onnx.kv_num_heads = 1 : si64} : (!x) -> !x
  // expected-error @+1 {{the activation 'Mish' is none of}}
  %2 = torch.operator "onnx.com.microsoft.FusedConv"(%x, %w) {torch.onnx.activation = "Mish"} : (!x, !w) -> !x
  // expected-error @+1 {{cannot be split into 2 groups}}
  %3 = torch.operator "onnx.Conv"(%x, %w) {torch.onnx.group = 2 : si64} : (!x, !w) -> !x
  // expected-error @+1 {{a window of 12 does not fit in an axis of 8}}
  %4 = torch.operator "onnx.MaxPool"(%x) {torch.onnx.kernel_shape = [12 : si64]} : (!x) -> !x
  // expected-error @+1 {{it must have scales or sizes, but has neither}}
  %5 = torch.operator "onnx.Resize"(%x) : (!x) -> !x
  // expected-error @+1 {{padding_mode must be one of}}
  %6 = torch.operator "onnx.GridSample"(%x, %x) {torch.onnx.padding_mode = "wrap"} : (!x, !x) -> !x
  // expected-error @+1 {{the last axis of its signal must be 1 or 2 long}}
  %7 = torch.operator "onnx.DFT"(%x) : (!x) -> !x
  return
}
