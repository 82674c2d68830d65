// RUN: tmpatch-opt %s --decompose-onnx-training-bn --split-input-file --verify-diagnostics | FileCheck %s
// RUN: tmpatch-opt %s --decompose-onnx-training-bn=target=iree --split-input-file --verify-diagnostics | FileCheck %s --check-prefix=IREE

// The variance is the mean of centred squares, and an inference-mode node stays.
// CHECK-LABEL: @training_then_inference
// CHECK-SAME: %[[X:arg0]]{{.*}}%[[S:arg1]]{{.*}}%[[B:arg2]]{{.*}}%[[V:arg4]]
// CHECK: %[[SCALE:.+]] = torch.aten.view %[[S]],
// CHECK: %[[BIAS:.+]] = torch.aten.view %[[B]],
// CHECK: %[[OLD_VARIANCE:.+]] = torch.aten.view %[[V]],
// CHECK: torch.aten.sub.Tensor %[[X]], %[[PIVOT:[0-9]+]],
// CHECK: torch.aten.sum.dim_IntList
// CHECK: %[[OFFSET:.+]] = torch.aten.div.Tensor
// CHECK: %[[MEAN:.+]] = torch.aten.add.Tensor %[[PIVOT]], %[[OFFSET]],
// CHECK: %[[BACK:.+]] = torch.aten.sub.Tensor %[[PIVOT]], %[[MEAN]],
// CHECK: %[[ROUNDING:.+]] = torch.aten.add.Tensor %[[BACK]], %[[OFFSET]],
// CHECK: %[[ABOVE:.+]] = torch.aten.sub.Tensor %[[X]], %[[MEAN]],
// CHECK: %[[CENTRED:.+]] = torch.aten.sub.Tensor %[[ABOVE]], %[[ROUNDING]],
// CHECK: torch.aten.mul.Tensor %[[CENTRED]], %[[CENTRED]] :
// CHECK: %[[TOTAL:.+]] = torch.aten.view
// CHECK: %[[VARIANCE:.+]] = torch.aten.div.Tensor %[[TOTAL]],
// CHECK: %[[GUARDED:.+]] = torch.aten.add.Tensor %[[VARIANCE]],
// CHECK: %[[RSQRT:.+]] = torch.aten.rsqrt %[[GUARDED]] :
// CHECK: %[[GAIN:.+]] = torch.aten.mul.Tensor %[[RSQRT]], %[[SCALE]] :
// CHECK: %[[SCALED:.+]] = torch.aten.mul.Tensor %[[CENTRED]], %[[GAIN]] :
// CHECK: %[[Y:.+]] = torch.aten.add.Tensor %[[SCALED]], %[[BIAS]],
// CHECK: %[[MOMENTUM:.+]] = torch.vtensor.literal(dense<0.8999
// CHECK: %[[OLD:.+]] = torch.aten.mul.Tensor %[[OLD_VARIANCE]], %[[MOMENTUM]] :
// CHECK: %[[NEW:.+]] = torch.aten.mul.Tensor %[[VARIANCE]],
// CHECK: %[[BLEND:.+]] = torch.aten.add.Tensor %[[OLD]], %[[NEW]],
// CHECK: %[[RUNNING:.+]] = torch.aten.view %[[BLEND]],
// CHECK-NOT: training_mode
// CHECK: %[[Z:.+]] = torch.operator "onnx.BatchNormalization"(%[[Y]],
// CHECK-NOT: torch.operator
// CHECK: return %[[Z]], %[[RUNNING]] :

// For IREE the squares are of a negated copy, so that neither is stored.
// IREE-LABEL: @training_then_inference
// IREE: %[[BELOW:.+]] = torch.aten.sub.Tensor %{{[0-9]+}}, %arg0,
// IREE: %[[NEGATED:.+]] = torch.aten.add.Tensor %[[BELOW]],
// IREE: torch.aten.mul.Tensor %[[NEGATED]], %[[NEGATED]] :
!x = !torch.vtensor<[?,3,4],f32>
!c = !torch.vtensor<[3],f32>
func.func @training_then_inference(%x: !x, %s: !c, %b: !c, %m: !c, %v: !c) -> (!x, !c) attributes {torch.onnx_meta.opset_version = 14 : si64} {
  %y:3 = torch.operator "onnx.BatchNormalization"(%x, %s, %b, %m, %v) {torch.onnx.training_mode = 1 : si64} : (!x, !c, !c, !c, !c) -> (!x, !c, !c)
  %z = torch.operator "onnx.BatchNormalization"(%y#0, %s, %b, %m, %v) : (!x, !c, !c, !c, !c) -> !x
  return %z, %y#2 : !x, !c
}

// -----

// Five outputs ask for training mode, and float16 is summed in float32.
// CHECK-LABEL: @five_outputs
// CHECK: torch.aten.sum.dim_IntList {{.*}} -> !torch.vtensor<[3],f32>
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
