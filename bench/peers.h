// The Python process that runs the peers. It idles except when asked for a turn, so that Serra and
// the peers can alternate on the same cores. peers.py describes the messages.
#pragma once

#include "bench/measurement.h"
#include "bench/scratch_folder.h"
#include "serra/runtime/safetensors.h"

#include <sys/types.h>

namespace serra::cli {

struct PeerScript {
  const char* file = "peers.py";
  /// What its interpreter must have, for the error if it does not start.
  const char* needs = "PyTorch, built for the device";
};

/// One run of a script, which ends when this does.
struct PeerProcess {
  PeerProcess() = default;
  PeerProcess(const PeerProcess&) = delete;
  ~PeerProcess();

  int connection = -1;
  pid_t id = 0;
  /// What has been received and not yet read.
  std::string received;
};

/// Where a script of bench/peers is installed.
std::filesystem::path script_path(const char* file);

class Peers {
public:
  /// The remark on a form that ended the script's process. The others go on in a new one.
  static constexpr const char* crashed = "crashed; its own message is on standard error";

  /// Starts the script in `python`. An interpreter that cannot run it is an ArgumentError.
  Peers(std::string python, Device device, PeerScript script = {});

  const std::string& versions() const { return versions_; }
  /// Hands over a trial, and has each form that applies run it once: those of `families`, or with
  /// none, all. Returns them with their errors, or with why they did not run.
  std::vector<Contestant> load(const TensorFile& file, const std::vector<std::string>& families);
  /// The median milliseconds of `calls` calls of a form. Nothing if it crashed.
  std::optional<double> time(const std::string& name, int calls);
  /// Writes a file for the next request to read.
  std::filesystem::path share(const TensorFile& file);
  /// Any other request, and its reply.
  Json ask(const Json& request);

private:
  void start();
  void spawn();
  void restart_without(const std::string& form);
  Json load_case();
  std::string read_line();

  std::string python_, versions_;
  Device device_;
  PeerScript script_;
  ScratchFolder folder_;
  std::optional<PeerProcess> process_;
  /// The form that the script last said it would run.
  std::string running_;
  /// The request that loads the current case, with the forms that it must skip.
  Json loading_;
};

} // namespace serra::cli
