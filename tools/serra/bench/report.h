// What one benchmark found, and how it is printed.
#pragma once

#include "serra/runtime/device.h"
#include "serra/runtime/dtype.h"

#include <optional>
#include <vector>

namespace serra::cli {

/// Serra, or one way in which a peer does the same job.
struct Contestant {
  std::string name;
  /// Against the float64 reference; nothing if it did not run.
  std::optional<double> error;
  /// Why it was not timed, if it failed, was wrong or was left out.
  std::string remark;
  /// The median of each turn.
  std::vector<double> milliseconds;
};

struct Measurement {
  std::string benchmark;
  std::string workload;
  DType dtype;
  bool allow_tf32;
  std::int64_t segments;
  std::int64_t rows;
  std::int64_t width;
  std::size_t rows_checked;
  double tolerance;
  bool memory_bound;
  /// Bytes if it is bound by memory, and otherwise FLOP.
  double work;
  /// Serra is the first.
  std::vector<Contestant> contestants = {};
  /// The hardware's best rate in any round, in work a second; 0 if it was not measured.
  double limit = 0;
  std::string limit_name = {};
  /// On a CPU, how much of the cores was free in each round.
  std::vector<double> core_shares = {};
};

/// Prints as it goes, so that a run that is cut short keeps what it had.
class Report {
public:
  Report(Device device, std::string_view peer_versions, bool json);
  void add(const Measurement& measurement) const;
  /// Says what was compiled and what came from the cache.
  void finish() const;

private:
  bool json_;
};

} // namespace serra::cli
