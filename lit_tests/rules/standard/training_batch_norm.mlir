// RUN: tmpatch-opt %s --decompose-onnx-training-bn --split-input-file --verify-diagnostics | FileCheck %s

// Mean, variance and update. An inference-mode node stays.
// CHECK-LABEL: @training_then_inference
// CHECK-SAME: %[[X:arg0]]{{.*}}%[[S:arg1]]{{.*}}%[[B:arg2]]{{.*}}%[[M:arg3]]{{.*}}%[[V:arg4]]
// CHECK: %[[AXES:.+]] = torch.prim.ListConstruct %int0{{[_0-9]*}}, %int2{{[_0-9]*}} :
// CHECK: %[[ROUGH:.+]] = torch.aten.mean.dim %[[X]], %[[AXES]], %true
// CHECK: %[[NEARLY:.+]] = torch.aten.sub.Tensor %[[X]], %[[ROUGH]], %int1
// CHECK: %[[REST:.+]] = torch.aten.mean.dim %[[NEARLY]], %[[AXES]], %true
// CHECK: %[[CENTRED:.+]] = torch.aten.sub.Tensor %[[NEARLY]], %[[REST]], %int1
// CHECK: %[[SQUARES:.+]] = torch.aten.mul.Tensor %[[CENTRED]], %[[CENTRED]] :
// CHECK: %[[VARIANCE:.+]] = torch.aten.mean.dim %[[SQUARES]], %[[AXES]], %false
// CHECK: %[[SUM:.+]] = torch.aten.add.Tensor %[[ROUGH]], %[[REST]], %int1
// CHECK: %[[MEAN:.+]] = torch.aten.view %[[SUM]],
// CHECK: %[[GUARDED:.+]] = torch.aten.add.Scalar %[[VARIANCE]], %float9.999990e-06{{[_0-9]*}}, %int1
// CHECK: %[[RSQRT:.+]] = torch.aten.rsqrt %[[GUARDED]] :
// CHECK: %[[BIAS:.+]] = torch.aten.view %[[B]],
// CHECK: %[[SCALED:.+]] = torch.aten.mul.Tensor %[[RSQRT]], %[[S]] :
// CHECK: %[[GAIN:.+]] = torch.aten.view %[[SCALED]],
// CHECK: %[[Y:.+]] = torch.aten.addcmul %[[BIAS]], %[[CENTRED]], %[[GAIN]], %int1
// CHECK: %[[OLD_MEAN:.+]] = torch.aten.mul.Scalar %[[M]], %float8.999990e-01
// CHECK: %[[NEW_MEAN:.+]] = torch.aten.add.Tensor %[[OLD_MEAN]], %[[MEAN]], %float1.000000e-01
// CHECK: %[[OLD_VARIANCE:.+]] = torch.aten.mul.Scalar %[[V]], %float8.999990e-01
// CHECK: %[[NEW_VARIANCE:.+]] = torch.aten.add.Tensor %[[OLD_VARIANCE]], %[[VARIANCE]], %float1.000000e-01
// CHECK-NOT: training_mode
// CHECK: %[[Z:.+]] = torch.operator "onnx.BatchNormalization"(%[[Y]],
// CHECK-NOT: torch.operator
// CHECK: return %[[Z]], %[[NEW_MEAN]], %[[NEW_VARIANCE]] :
!x = !torch.vtensor<[2,3,4],f32>
!c = !torch.vtensor<[3],f32>
func.func @training_then_inference(%x: !x, %s: !c, %b: !c, %m: !c, %v: !c) -> (!x, !c, !c) attributes {torch.onnx_meta.opset_version = 14 : si64} {
  %y:3 = torch.operator "onnx.BatchNormalization"(%x, %s, %b, %m, %v) {torch.onnx.training_mode = 1 : si64} : (!x, !c, !c, !c, !c) -> (!x, !c, !c)
  %z = torch.operator "onnx.BatchNormalization"(%y#0, %s, %b, %m, %v) : (!x, !c, !c, !c, !c) -> !x
  return %z, %y#1, %y#2 : !x, !c, !c
}

// -----

// Where the sum may be long, each sample's mean comes first.
// CHECK-LABEL: @dynamic_batch
// CHECK: %[[SQUARES:.+]] = torch.aten.mul.Tensor
// CHECK: %[[EACH:.+]] = torch.aten.mean.dim %[[SQUARES]], {{.*}} -> !torch.vtensor<[?,3,1],f32>
// CHECK: torch.aten.mean.dim %[[EACH]], {{.*}} -> !torch.vtensor<[3],f32>
!x = !torch.vtensor<[?,3,4],f32>
!c = !torch.vtensor<[3],f32>
func.func @dynamic_batch(%x: !x, %p: !c) -> !x attributes {torch.onnx_meta.opset_version = 14 : si64} {
  %y:3 = torch.operator "onnx.BatchNormalization"(%x, %p, %p, %p, %p) {torch.onnx.training_mode = 1 : si64} : (!x, !c, !c, !c, !c) -> (!x, !c, !c)
  return %y#0 : !x
}

// -----

// Five outputs ask for training mode, and float16 is summed in float32.
// CHECK-LABEL: @five_outputs
// CHECK: torch.aten.mean.dim {{.*}} -> !torch.vtensor<[3],f32>
// CHECK-NOT: torch.operator
!x = !torch.vtensor<[2,3],f16>
!c = !torch.vtensor<[3],f16>
func.func @five_outputs(%x: !x, %p: !c) -> (!x, !c) attributes {torch.onnx_meta.opset_version = 12 : si64} {
  %y:5 = torch.operator "onnx.BatchNormalization"(%x, %p, %p, %p, %p) : (!x, !c, !c, !c, !c) -> (!x, !c, !c, !c, !c)
  return %y#0, %y#4 : !x, !c
}

// -----

// CHECK-LABEL: @is_test
// CHECK: torch.aten.rsqrt
// CHECK: "onnx.BatchNormalization"{{.*}}is_test = 1
!x = !torch.vtensor<[2,3],f32>
!c = !torch.vtensor<[3],f32>
func.func @is_test(%x: !x, %p: !c) -> !x attributes {torch.onnx_meta.opset_version = 6 : si64} {
  %y = torch.operator "onnx.BatchNormalization"(%x, %p, %p, %p, %p) : (!x, !c, !c, !c, !c) -> !x
  %z = torch.operator "onnx.BatchNormalization"(%y, %p, %p, %p, %p) {torch.onnx.is_test = 1 : si64} : (!x, !c, !c, !c, !c) -> !x
  return %z : !x
}

// -----

!x = !torch.vtensor<[2,3],f32>
!c = !torch.vtensor<[3],f32>
!short = !torch.vtensor<[2],f32>
func.func @short_scale(%x: !x, %s: !short, %p: !c) -> !x attributes {torch.onnx_meta.opset_version = 14 : si64} {
  // expected-error-re @+1 {{is invalid: {{.*}}scale}}
  %y:3 = torch.operator "onnx.BatchNormalization"(%x, %s, %p, %p, %p) {torch.onnx.training_mode = 1 : si64} : (!x, !short, !c, !c, !c) -> (!x, !c, !c)
  return %y#0 : !x
}

// -----

!x = !torch.vtensor<[2,3],f32>
!c = !torch.vtensor<[3],f32>
func.func @no_opset(%x: !x, %p: !c) -> !x {
  // expected-error @+1 {{its function has no torch.onnx_meta.opset_version}}
  %y:3 = torch.operator "onnx.BatchNormalization"(%x, %p, %p, %p, %p) {torch.onnx.training_mode = 1 : si64} : (!x, !c, !c, !c, !c) -> (!x, !c, !c)
  return %y#0 : !x
}
