// Two rules of programmable attention as operators, since a rule cannot be written in Python.
#pragma once

#include "serra/ops/registry.h"

namespace serra::python {

/// ALiBi and HSTU. Each takes the arguments of `jagged_attention`, and one of its own.
std::vector<Operator> attention_forms();

} // namespace serra::python
