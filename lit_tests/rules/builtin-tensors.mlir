// Builtin tensors at the boundary, bridged with torch_c casts, on the way to each target.
// DEFINE: %{torch} = tmpatch-opt %s --decompose-onnx-training-bn --convert-torch-onnx-to-torch --torch-decompose-complex-ops
// RUN: %{torch} --torch-backend-to-linalg-on-tensors-backend-pipeline | FileCheck %s -DOP=linalg.generic
// RUN: %{torch} --torch-backend-to-tosa-backend-pipeline | FileCheck %s -DOP=tosa.reduce_sum
// RUN: %{torch} --torch-backend-to-stablehlo-backend-pipeline | FileCheck %s -DOP=stablehlo.reduce

// CHECK-LABEL: func.func @step
// CHECK-NOT: torch{{(_c|.aten|.operator)}}
// CHECK: [[OP]]
// CHECK-NOT: torch{{(_c|.aten|.operator)}}
!x = !torch.vtensor<[2,3,4,5],f32>
!c = !torch.vtensor<[3],f32>
func.func @step(%input: tensor<2x3x4x5xf32>, %parameter: tensor<3xf32>) -> (tensor<2x3x4x5xf32>, tensor<3xf32>, tensor<3xf32>)
    attributes {torch.onnx_meta.opset_version = 19 : si64} {
  %x = torch_c.from_builtin_tensor %input : tensor<2x3x4x5xf32> -> !x
  %p = torch_c.from_builtin_tensor %parameter : tensor<3xf32> -> !c
  %r:3 = torch.operator "onnx.BatchNormalization"(%x, %p, %p, %p, %p) {torch.onnx.training_mode = 1 : si64} : (!x, !c, !c, !c, !c) -> (!x, !c, !c)
  %y = torch_c.to_builtin_tensor %r#0 : !x -> tensor<2x3x4x5xf32>
  %mean = torch_c.to_builtin_tensor %r#1 : !c -> tensor<3xf32>
  %var = torch_c.to_builtin_tensor %r#2 : !c -> tensor<3xf32>
  return %y, %mean, %var : tensor<2x3x4x5xf32>, tensor<3xf32>, tensor<3xf32>
}
