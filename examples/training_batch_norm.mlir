// A training-mode BatchNormalization, as torch-mlir's ONNX importer writes it.
!x = !torch.vtensor<[2,3,4],f32>
!c = !torch.vtensor<[3],f32>
func.func @step(%x: !x, %scale: !c, %bias: !c, %mean: !c, %var: !c) -> (!x, !c, !c)
    attributes {torch.onnx_meta.opset_version = 15 : si64} {
  %0:3 = torch.operator "onnx.BatchNormalization"(%x, %scale, %bias, %mean, %var) {torch.onnx.training_mode = 1 : si64}
      : (!x, !c, !c, !c, !c) -> (!x, !c, !c)
  return %0#0, %0#1, %0#2 : !x, !c, !c
}
