// RUN: serra-opt %s --tile-check-size=limit=5
// RUN: serra-opt %s --tile-check-size=limit=4 --verify-diagnostics

// The module, the function and its return count too, and constants do not.
func.func @two(%x: f32) {
  %one = arith.constant 1.0 : f32
  // expected-error @+1 {{comes to about 5 instructions, but may have 4, and 1 of them}}
  %0 = arith.addf %x, %one : f32
  %1 = arith.mulf %0, %0 : f32
  return
}
