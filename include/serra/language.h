// What it takes to write and launch kernels. It compiles faster than serra.h, which has everything.
#pragma once

#include "serra/dsl/control.h"
#include "serra/dsl/math.h"
#include "serra/dsl/random.h"
#include "serra/dsl/rearrange.h"
#include "serra/dsl/reduce.h"
#include "serra/dsl/shape.h"
#include "serra/dsl/view.h"
#include "serra/jit/kernel.h"
