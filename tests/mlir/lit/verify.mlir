// RUN: serra-opt %s --split-input-file --verify-diagnostics

func.func @dot(%a: tensor<16x8xf32>, %c: tensor<16x8xf32>) {
  // expected-error @+1 {{cannot multiply 'tensor<16x8xf32>' by 'tensor<16x8xf32>'}}
  %0 = tile.dot %a, %a, %c : tensor<16x8xf32>, tensor<16x8xf32> -> tensor<16x8xf32>
  return
}

// -----

func.func @size() {
  // expected-error @+1 {{sizes are powers of two}}
  %0 = tile.iota : tensor<3xi32>
  return
}

// -----

func.func @broadcast(%a: tensor<2x4xf32>) {
  // expected-error @+1 {{cannot broadcast}}
  %0 = tile.broadcast %a : tensor<2x4xf32> -> tensor<4x4xf32>
  return
}

// -----

func.func @reshape(%a: tensor<2x4xf32>) {
  // expected-error @+1 {{expected a result of 8 elements}}
  %0 = tile.reshape %a : tensor<2x4xf32> -> tensor<4xf32>
  return
}

// -----

func.func @window(%p: !tile.ptr<f32>, %i: i64, %f: f32) {
  // expected-error @+1 {{expected an index of rank 2, got 1}}
  %0 = tile.load %p[%i] shape [%i] strides [%i] fill %f : tensor<4x4xf32>
  return
}

// -----

func.func @axis(%a: tensor<4xf32>) {
  // expected-error @+1 {{expected an axis below 1, got 1}}
  %0 = tile.reduce %a axis 1 {
  ^bb0(%x: f32, %y: f32):
    tile.yield %x : f32
  } : tensor<4xf32> -> tensor<1xf32>
  return
}

// -----

func.func @atomic(%p: !tile.ptr<f32>, %o: tensor<4xi64>, %m: tensor<4xi1>, %v: tensor<4xf32>) {
  // expected-error @+1 {{cannot xor 'f32'}}
  %0 = tile.atomic xor %p[%o] if %m, %v : tensor<4xf32>
  return
}

// -----

// expected-error @+1 {{expected each index bit of 64 elements}}
func.func private @layout(tensor<64xf32, #tile.layout<slots [] lanes [1, 2, 4, 8, 16] warps []>>)
