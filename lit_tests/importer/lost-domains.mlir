// Stock's importer drops the domain from an op's name.
// RUN: tmpatch-opt %s --tmpatch --split-input-file --verify-diagnostics | FileCheck %s

!codes = !torch.vtensor<[1,1,2,2],ui8>
!scale = !torch.vtensor<[],f32>
!zero = !torch.vtensor<[],ui8>

// Without channels_last, the two QLinearConv are one op.
// CHECK-LABEL: func.func @either_domain
// CHECK-NOT: onnx.QLinearConv
func.func @either_domain(%x: !codes, %w: !torch.vtensor<[1,1,1,1],ui8>, %s: !scale, %z: !zero) -> !codes
    attributes {torch.onnx_meta.opset_version = 17 : si64, torch.onnx_meta.opset_versions = {com.microsoft = 1 : si64}} {
  %y = torch.operator "onnx.QLinearConv"(%x, %s, %z, %w, %s, %z, %s, %z)
    : (!codes, !scale, !zero, !torch.vtensor<[1,1,1,1],ui8>, !scale, !zero, !scale, !zero) -> !codes
  return %y : !codes
}

// CHECK-LABEL: func.func @no_domain_listed
// CHECK-NOT: onnx.QLinearAdd
// CHECK: torch.aten.add
func.func @no_domain_listed(%x: !codes, %s: !scale, %z: !zero) -> !codes
    attributes {torch.onnx_meta.opset_version = 17 : si64} {
  %y = torch.operator "onnx.QLinearAdd"(%x, %s, %z, %x, %s, %z, %s, %z)
    : (!codes, !scale, !zero, !codes, !scale, !zero, !scale, !zero) -> !codes
  return %y : !codes
}

// -----

!codes = !torch.vtensor<[1,1,1,1],ui8>
!scale = !torch.vtensor<[],f32>
!zero = !torch.vtensor<[],ui8>

func.func @stated_domain(%x: !codes, %s: !scale, %z: !zero) -> (!codes, !codes)
    attributes {torch.onnx_meta.opset_version = 17 : si64, torch.onnx_meta.opset_versions = {com.microsoft = 1 : si64}} {
  %a = torch.operator "onnx.QLinearConv"(%x, %s, %z, %x, %s, %z, %s, %z)
    {torch.onnx.channels_last = 1 : si64, torch.onnx_meta.domain = "com.microsoft"}
    : (!codes, !scale, !zero, !codes, !scale, !zero, !scale, !zero) -> !codes
  // expected-error @below {{has no attribute 'channels_last'}}
  %b = torch.operator "onnx.QLinearConv"(%x, %s, %z, %x, %s, %z, %s, %z)
    {torch.onnx.channels_last = 1 : si64, torch.onnx_meta.domain = ""}
    : (!codes, !scale, !zero, !codes, !scale, !zero, !scale, !zero) -> !codes
  return %a, %b : !codes, !codes
}
