#include "bench/peers.h"

#include "support/fail.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

namespace serra::cli {
namespace {

namespace fs = std::filesystem;

/// Where the script finds its end of the connection. Libraries print to stdout.
constexpr int script_descriptor = 3;

constexpr std::string_view notice = "running ";

class Stopped : public Error {
public:
  using Error::Error;
};

} // namespace

fs::path script_path(const char* file) {
  return fs::read_symlink("/proc/self/exe").parent_path().parent_path() / "share/serra" / file;
}

PeerProcess::~PeerProcess() {
  // The script ends when its connection does.
  close(connection);
  if (id)
    waitpid(id, nullptr, 0);
}

Peers::Peers(std::string python, Device device, PeerScript script)
    : python_(std::move(python)), device_(device), script_(script) {
  start();
}

void Peers::start() {
  spawn();
  try {
    versions_ = ask({{"do", "start"}, {"device", to_string(device_)}, {"threads", cpu_threads()}});
  } catch (const Stopped&) {
    fail("cannot run the peers with {}: it needs {}", python_, script_.needs);
  }
}

/// A fault on a GPU ends its process, so the other forms go on in a new one.
void Peers::restart_without(const std::string& form) {
  loading_["skip"].push_back(form);
  start();
}

Json Peers::load_case() {
  for (;;) {
    running_.clear();
    try {
      return ask(loading_);
    } catch (const Stopped&) {
      if (running_.empty() || std::ranges::count(loading_["skip"], Json(running_)) > 0)
        throw;
      restart_without(running_);
    }
  }
}

void Peers::spawn() {
  PeerProcess& process = process_.emplace();
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    fail<Error>("cannot connect to the peers: {}", std::strerror(errno));
  process.connection = ends[0];

  std::string path = script_path(script_.file);
  const std::array<char*, 3> arguments{python_.data(), path.data(), nullptr};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], script_descriptor);
  posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
  const int error =
      posix_spawnp(&process.id, python_.c_str(), &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  if (error != 0)
    fail("cannot run the peers with {}: {}", python_, std::strerror(error));
}

std::string Peers::read_line() {
  std::string& received = process_->received;
  for (std::array<char, 4096> chunk{}; received.find('\n') == std::string::npos;) {
    const ssize_t size = recv(process_->connection, chunk.data(), chunk.size(), 0);
    if (size <= 0)
      fail<Stopped>("the peer script has stopped; its own message is above");
    received.append(chunk.data(), size);
  }
  std::string line = received.substr(0, received.find('\n'));
  received.erase(0, line.size() + 1);
  return line;
}

Json Peers::ask(const Json& request) {
  std::string line = json_line(request);
  // If this fails the script has gone, which reading finds.
  send(process_->connection, line.data(), line.size(), MSG_NOSIGNAL);
  while ((line = read_line()).starts_with(notice))
    running_ = line.substr(notice.size());
  return Json::parse(line);
}

std::vector<Contestant> Peers::load(const TensorFile& file,
                                    const std::vector<std::string>& families) {
  loading_ = {{"do", "load"},
              {"path", share(file).string()},
              {"families", families},
              {"skip", Json::array()}};
  std::vector<Contestant> forms;
  for (const Json& form : load_case()) {
    forms.push_back({form["name"], std::nullopt, form.value("remark", "")});
    if (form.contains("error"))
      forms.back().error = form["error"].get<double>();
    forms.back().check_ms = form.value("ms", 0.0);
  }
  for (const Json& name : loading_["skip"])
    forms.push_back({name, std::nullopt, crashed});
  return forms;
}

std::optional<double> Peers::time(const std::string& name, int calls) try {
  return ask({{"do", "time"}, {"name", name}, {"calls", calls}}).get<double>();
} catch (const Stopped&) {
  restart_without(name);
  load_case();
  return std::nullopt;
}

fs::path Peers::share(const TensorFile& file) {
  fs::path path = folder_.path() / "case.safetensors";
  save_safetensors(path, file);
  return path;
}

} // namespace serra::cli
