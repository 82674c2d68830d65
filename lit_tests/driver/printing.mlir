// RUN: tmpatch-opt %s --cse --mlir-print-ir-after-all --mlir-timing --mlir-print-debuginfo \
// RUN:   --mlir-print-local-scope --mlir-elide-elementsattrs-if-larger=2 2> %t | FileCheck %s
// RUN: FileCheck %s --check-prefix=LOG < %t

// LOG: IR Dump After CSE
// LOG: Execution time report
// LOG: parse
// LOG-NEXT: cse

func.func @constant() -> tensor<3xi32> {
  // CHECK: dense_resource<__elided__> : tensor<3xi32> loc("{{.*}}printing.mlir":12:8)
  %0 = arith.constant dense<[1, 2, 3]> : tensor<3xi32>
  return %0 : tensor<3xi32>
}
