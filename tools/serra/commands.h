// The subcommands of `serra`. Each returns its exit status, and throws ArgumentError on bad input.
#pragma once

#include "tools/serra/case.h"

namespace serra::cli {

enum ExitStatus : int { success = 0, mismatch = 1, bad_input = 2, failure = 3 };

struct RunOptions {
  CaseOptions input;
  Device device;
  std::filesystem::path output;
  std::filesystem::path dump;
  bool check = false;
  int repeat = 0;
  bool json = false;
};

ExitStatus run(const RunOptions& options);

struct ProfileOptions {
  CaseOptions input;
  Device device;
  bool json = false;
};

ExitStatus profile(const ProfileOptions& options);

} // namespace serra::cli
