// RUN: serra-opt %s --graph-read-through-views --graph-write-in-place | FileCheck %s

// CHECK-LABEL: graph.input "views"
graph.model version 1 {
  %x = graph.input "views" : f32[4, 6]
  // CHECK-NEXT: graph.slice view %0 axis 1 from 0 to 2
  // CHECK-NEXT: graph.slice %0 axis 1 from 2 to 6
  // CHECK-NEXT: graph.transpose view
  // CHECK-NEXT: graph.broadcast view
  %a, %b = graph.split %x axis 1 from 0 sizes [2, 4] : f32[4, 6] -> f32[4, 2], f32[4, 4]
  %t = graph.transpose %a order [1, 0] : f32[4, 2] -> f32[2, 4]
  %r = graph.broadcast %t : f32[2, 4] -> f32[3, 2, 4]
  %p = graph.softmax %r axis 0 : f32[3, 2, 4] -> f32[3, 2, 4]
  graph.output "p" %p : f32[3, 2, 4]
  graph.output "b" %b : f32[4, 4]
  // Outputs must be written anyway.
  // CHECK: graph.split %0 axis 0
  // CHECK-NEXT: graph.transpose %0
  // CHECK-NEXT: graph.broadcast %0
  %c, %d = graph.split %x axis 0 from 0 sizes [1, 3] : f32[4, 6] -> f32[1, 6], f32[3, 6]
  %u = graph.transpose %x order [1, 0] : f32[4, 6] -> f32[6, 4]
  %v = graph.broadcast %x : f32[4, 6] -> f32[2, 4, 6]
  graph.output "c" %c : f32[1, 6]
  graph.output "d" %d : f32[3, 6]
  graph.output "u" %u : f32[6, 4]
  graph.output "v" %v : f32[2, 4, 6]
}

// CHECK-LABEL: graph.input "in_place"
graph.model version 1 {
  %x = graph.input "in_place" : f32[2, 2]
  %y = graph.input "y" : f32[2, 2]
  // CHECK: %[[P:.*]] = graph.gemm
  // CHECK: %[[E:.*]] = graph.empty : f32[2, 10]
  // CHECK: %[[A:.*]] = graph.insert in_place %[[P]] into %[[E]] axis 1 at [0]
  // CHECK: %[[B:.*]] = graph.insert %0, %1 into %[[A]] axis 1 at [2, 8] then "exp(x0)"
  // CHECK: graph.insert %0, %[[P]] into %[[B]] axis 1 at [4, 6] :
  %p = graph.gemm rrr %x, %y : f32[2, 2], f32[2, 2] -> f32[2, 2]
  %e = graph.map "exp(x0)" %x : f32[2, 2] -> f32[2, 2]
  %f = graph.map "exp(x0)" %y : f32[2, 2] -> f32[2, 2]
  %c = graph.concat %p, %e, %x, %p, %f axis 1
      : f32[2, 2], f32[2, 2], f32[2, 2], f32[2, 2], f32[2, 2] -> f32[2, 10]
  graph.output "c" %c : f32[2, 10]
}

// No strides write a line into a window, an output has its own memory, and a view writes nothing.
// CHECK-LABEL: graph.input "copied"
// CHECK-NOT: graph.insert
graph.model version 1 {
  %x = graph.input "copied" : f32[2, 2]
  %line = graph.input "line" : f32[4]
  %a = graph.softmax %line axis 0 : f32[4] -> f32[4]
  %folded = graph.reshape %a : f32[4] -> f32[2, 2]
  %b = graph.softmax %x axis 0 : f32[2, 2] -> f32[2, 2]
  graph.output "b" %b : f32[2, 2]
  %t = graph.transpose %x order [1, 0] : f32[2, 2] -> f32[2, 2]
  %c = graph.concat %folded, %b, %t axis 1 : f32[2, 2], f32[2, 2], f32[2, 2] -> f32[2, 6]
  graph.output "c" %c : f32[2, 6]
}
