// The attention operators' part of the registry.
#pragma once

#include "serra/ops/registry.h"

namespace serra::ops {

std::vector<Operator> attention_entries();

} // namespace serra::ops
