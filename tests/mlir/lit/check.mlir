// RUN: serra-opt %s --tile-check --split-input-file --verify-diagnostics

func.func @too_large() {
  // expected-error @+1 {{the tile f32[4, 65536] has more than 65536 elements}}
  %0 = arith.constant dense<0.0> : tensor<4x65536xf32>
  return
}

// -----

func.func @unsupported(%x: f32) {
  // expected-error @+1 {{'math.tan' op is not supported in a kernel}}
  %0 = math.tan %x : f32
  return
}

// -----

// expected-error @+1 {{expected 1, 2, 4, 8, 16 or 32 warps, got 3}}
func.func @warps() attributes {tile.warps = 3 : i32} {
  return
}

// -----

// expected-error @+1 {{takes scalars and pointers}}
func.func @tile_argument(%x: tensor<4xf32>) {
  return
}
