// RUN: serra-opt %s --graph-fuse-elementwise=shared=false --graph-fuse-epilogues \
// RUN:   --graph-fuse-elementwise --graph-fuse-parallel-gemms | FileCheck %s

// CHECK-LABEL: graph.input "region"
graph.model version 1 {
  %x = graph.input "region" : f16[4, 8]
  %row = graph.input "row" : f16[8]
  // CHECK: %[[R:.*]]:2 = graph.map "t0 = mul(x{{.}}, exp(x{{.}})), f32(add(t0, tanh(t0))), t0"
  // CHECK-NEXT: graph.output "inner" %[[R]]#1
  // CHECK-NEXT: graph.output "last" %[[R]]#0
  %e = graph.map "exp(x0)" %row : f16[8] -> f16[8]
  %m = graph.map "mul(x0, x1)" %x, %e : f16[4, 8], f16[8] -> f16[4, 8]
  graph.output "inner" %m : f16[4, 8]
  %t = graph.map "tanh(x0)" %m : f16[4, 8] -> f16[4, 8]
  %s = graph.map "f32(add(x0, x1))" %m, %t : f16[4, 8], f16[4, 8] -> f32[4, 8]
  graph.output "last" %s : f32[4, 8]
}

// CHECK-LABEL: graph.input "not_a_region"
graph.model version 1 {
  %x = graph.input "not_a_region" : f32[4, 8]
  // The softmax would come both before and after the fused op.
  // CHECK: graph.map "exp(x0)"
  // CHECK: graph.map "add(x0, x1)"
  %e = graph.map "exp(x0)" %x : f32[4, 8] -> f32[4, 8]
  %p = graph.softmax %e axis 1 : f32[4, 8] -> f32[4, 8]
  %s = graph.map "add(x0, x1)" %e, %p : f32[4, 8], f32[4, 8] -> f32[4, 8]
  graph.output "cycle" %s : f32[4, 8]
  // The results would have two shapes.
  // CHECK: graph.map "log(x0)"
  // CHECK: graph.map "mul(x0, x1)"
  %row = graph.input "row" : f32[8]
  %l = graph.map "log(x0)" %row : f32[8] -> f32[8]
  %m = graph.map "mul(x0, x1)" %x, %l : f32[4, 8], f32[8] -> f32[4, 8]
  graph.output "small" %l : f32[8]
  graph.output "large" %m : f32[4, 8]
}

// CHECK-LABEL: graph.input "epilogues"
graph.model version 1 {
  %x = graph.input "epilogues" : f32[4, 4]
  %bias = graph.input "bias" : f32[4]
  // CHECK: graph.gemm rrr %0, %0 then "t0 = add(x0, x1), mul(t0, sigmoid(t0))" with(%1 : f32[4])
  // CHECK-NEXT: graph.output
  %p = graph.gemm rrr %x, %x : f32[4, 4], f32[4, 4] -> f32[4, 4]
  %b = graph.map "add(x0, x1)" %p, %bias : f32[4, 4], f32[4] -> f32[4, 4]
  %s = graph.map "sigmoid(x0)" %b : f32[4, 4] -> f32[4, 4]
  %y = graph.map "mul(x0, x1)" %b, %s : f32[4, 4], f32[4, 4] -> f32[4, 4]
  graph.output "fused" %y : f32[4, 4]
  // CHECK: graph.gemm rcr %0, %0 :
  // CHECK-NEXT: graph.map "relu(x0)"
  %q = graph.gemm rcr %x, %x : f32[4, 4], f32[4, 4] -> f32[4, 4]
  %r = graph.map "relu(x0)" %q : f32[4, 4] -> f32[4, 4]
  graph.output "needed_as_it_is" %q : f32[4, 4]
  graph.output "relu" %r : f32[4, 4]
  // CHECK: graph.gemm crr %0, %0 :
  // CHECK-NEXT: graph.map "add(x0, x1)"
  %cube = graph.input "cube" : f32[2, 4, 4]
  %u = graph.gemm crr %x, %x : f32[4, 4], f32[4, 4] -> f32[4, 4]
  %v = graph.map "add(x0, x1)" %u, %cube : f32[4, 4], f32[2, 4, 4] -> f32[2, 4, 4]
  graph.output "grows" %v : f32[2, 4, 4]
}

// CHECK-LABEL: graph.input "norms"
graph.model version 1 {
  %x = graph.input "norms" : f32[1, 2, 2, 4]
  // CHECK-NEXT: graph.group_norm {{.*}} then "mul(x0, sigmoid(x0))"
  // CHECK-NEXT: graph.layer_norm {{.*}} then "swish(x0)"
  // CHECK-NEXT: graph.concat {{.*}} then "tanh(x0)"
  %g = graph.group_norm %x groups 2 eps 1.0e-5 : f32[1, 2, 2, 4] -> f32[1, 2, 2, 4]
  %s = graph.map "sigmoid(x0)" %g : f32[1, 2, 2, 4] -> f32[1, 2, 2, 4]
  %a = graph.map "mul(x0, x1)" %g, %s : f32[1, 2, 2, 4], f32[1, 2, 2, 4] -> f32[1, 2, 2, 4]
  %l = graph.layer_norm %a eps 1.0e-5 : f32[1, 2, 2, 4] -> f32[1, 2, 2, 4]
  %b = graph.map "swish(x0)" %l : f32[1, 2, 2, 4] -> f32[1, 2, 2, 4]
  %c = graph.concat %b, %x axis 0 : f32[1, 2, 2, 4], f32[1, 2, 2, 4] -> f32[2, 2, 2, 4]
  %t = graph.map "tanh(x0)" %c : f32[2, 2, 2, 4] -> f32[2, 2, 2, 4]
  graph.output "fused" %t : f32[2, 2, 2, 4]
  // A gate that is another tensor is no swish, and a norm with other users must be written.
  // CHECK-NOT: then
  %g2 = graph.group_norm %x groups 1 eps 1.0e-5 : f32[1, 2, 2, 4] -> f32[1, 2, 2, 4]
  %gated = graph.map "mul(x0, sigmoid(x1))" %g2, %x
      : f32[1, 2, 2, 4], f32[1, 2, 2, 4] -> f32[1, 2, 2, 4]
  %l2 = graph.layer_norm %gated eps 1.0e-5 : f32[1, 2, 2, 4] -> f32[1, 2, 2, 4]
  %w = graph.map "swish(x0)" %l2 : f32[1, 2, 2, 4] -> f32[1, 2, 2, 4]
  %c2 = graph.concat %l2, %w axis 0 : f32[1, 2, 2, 4], f32[1, 2, 2, 4] -> f32[2, 2, 2, 4]
  %t2 = graph.map "tanh(x0)" %c2 : f32[2, 2, 2, 4] -> f32[2, 2, 2, 4]
  graph.output "plain" %c2 : f32[2, 2, 2, 4]
  graph.output "tanh" %t2 : f32[2, 2, 2, 4]
}

// CHECK-LABEL: graph.input "parallel"
graph.model version 1 {
  %x = graph.input "parallel" : f32[4, 8]
  // CHECK: %[[W:.*]] = graph.concat {{.*}} axis 0 : f32[3, 8], f32[5, 8] -> f32[8, 8]
  // CHECK: %[[B:.*]] = graph.concat {{.*}} axis 0 : f32[3], f32[5] -> f32[8]
  // CHECK: %[[P:.*]] = graph.gemm rcr %0, %[[W]] then "add(x0, x1)" with(%[[B]] :
  // CHECK: graph.split %[[P]] axis 1 from 0 sizes [3, 5]
  %w1 = graph.constant "w1" : f32[3, 8]
  %b1 = graph.constant "b1" : f32[3]
  %p1 = graph.gemm rcr %x, %w1 then "add(x0, x1)" with(%b1 : f32[3])
      : f32[4, 8], f32[3, 8] -> f32[4, 3]
  graph.output "p1" %p1 : f32[4, 3]
  %w2 = graph.constant "w2" : f32[5, 8]
  %b2 = graph.constant "b2" : f32[5]
  %p2 = graph.gemm rcr %x, %w2 then "add(x0, x1)" with(%b2 : f32[5])
      : f32[4, 8], f32[5, 8] -> f32[4, 5]
  graph.output "p2" %p2 : f32[4, 5]
  // These differ in their epilogue, have weights that are not constant, or add the first's result.
  // CHECK-COUNT-3: graph.gemm rcr %0
  %p3 = graph.gemm rcr %x, %w1 then "mul(x0, x1)" with(%b1 : f32[3])
      : f32[4, 8], f32[3, 8] -> f32[4, 3]
  graph.output "p3" %p3 : f32[4, 3]
  %w4 = graph.input "w4" : f32[3, 8]
  %p4 = graph.gemm rcr %x, %w4 then "add(x0, x1)" with(%b1 : f32[3])
      : f32[4, 8], f32[3, 8] -> f32[4, 3]
  graph.output "p4" %p4 : f32[4, 3]
  %p5 = graph.gemm rcr %x, %w1 then "add(x0, x1)" with(%p1 : f32[4, 3])
      : f32[4, 8], f32[3, 8] -> f32[4, 3]
  graph.output "p5" %p5 : f32[4, 3]
}
