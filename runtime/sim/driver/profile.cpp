#include "runtime/sim/driver/profile.h"

namespace serra::sim {
namespace {

void accumulate(SerraSimCounters& sum, const SerraSimCounters& more) {
  sum.warpInstructions += more.warpInstructions;
  sum.tensorCoreInstructions += more.tensorCoreInstructions;
  sum.globalSectors += more.globalSectors;
  sum.minimumGlobalSectors += more.minimumGlobalSectors;
  sum.bankConflicts += more.bankConflicts;
}

} // namespace

void Profile::add(const Program& program, std::span<const SerraSimCounters> counters) {
  std::map<std::pair<unsigned, unsigned>, SerraSimCounters> by_file_number;
  for (uint32_t pc = 0; pc < counters.size(); ++pc) {
    SerraSimCounters counted = counters[pc];
    if (counted.warpInstructions == 0)
      continue;
    const OpDetails& op = program.details[pc];
    if (op.role == OpDetails::Role::mma || op.role == OpDetails::Role::wgmma)
      counted.tensorCoreInstructions = counted.warpInstructions;
    accumulate(by_file_number[{op.location.file, op.location.line}], counted);
  }

  Kernel& kernel = kernels[program.name];
  ++kernel.launches;
  for (const auto& [place, counted] : by_file_number) {
    accumulate(kernel.total, counted);
    accumulate(kernel.lines[{program.file_name(place.first), place.second}], counted);
  }
}

} // namespace serra::sim
