// All of Serra: the kernel language, the JIT, the runtime and the operators.
#pragma once

#include "serra/dsl/control.h"
#include "serra/dsl/math.h"
#include "serra/dsl/random.h"
#include "serra/dsl/reduce.h"
#include "serra/dsl/shape.h"
#include "serra/dsl/view.h"
#include "serra/jit/control.h"
#include "serra/jit/kernel.h"
#include "serra/ops/attention.h"
#include "serra/ops/elementwise.h"
#include "serra/ops/matmul.h"
#include "serra/ops/padding.h"
#include "serra/ops/products.h"
#include "serra/ops/softmax.h"
#include "serra/runtime/error.h"
#include "serra/runtime/safetensors.h"
