#include "tools/serra/bench/peers.h"

#include "runtime/lib/fail.h"
#include "tools/serra/bench/scratch_folder.h"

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

fs::path script_path() {
  return fs::read_symlink("/proc/self/exe").parent_path().parent_path() / "share/serra/peers.py";
}

} // namespace

struct Peers::Impl {
  int connection = -1;
  pid_t process = 0;
  ScratchFolder folder;
  std::string versions;

  ~Impl() {
    // The script ends when its connection does.
    close(connection);
    if (process)
      waitpid(process, nullptr, 0);
  }

  void start(std::string python) {
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
      fail<Error>("cannot connect to the peers: {}", std::strerror(errno));
    connection = ends[0];

    std::string script = script_path();
    const std::array<char*, 3> arguments{python.data(), script.data(), nullptr};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], script_descriptor);
    posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
    const int error =
        posix_spawnp(&process, python.c_str(), &actions, nullptr, arguments.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    if (error != 0)
      fail("cannot run the peers with {}: {}", python, std::strerror(error));
  }

  Json ask(const Json& request) const {
    const std::string line = json_line(request);
    const bool sent = send(connection, line.data(), line.size(), MSG_NOSIGNAL) == std::ssize(line);
    std::string reply;
    for (std::array<char, 4096> chunk{}; !reply.ends_with('\n');) {
      const ssize_t size = sent ? recv(connection, chunk.data(), chunk.size(), 0) : 0;
      if (size <= 0)
        fail<Error>("the peer script has stopped; its own message is above");
      reply.append(chunk.data(), size);
    }
    return Json::parse(reply);
  }
};

Peers::Peers(const std::string& python, Device device) : impl_(std::make_unique<Impl>()) {
  impl_->start(python);
  try {
    impl_->versions =
        impl_->ask({{"do", "start"}, {"device", to_string(device)}, {"threads", cpu_threads()}});
  } catch (const Error&) {
    fail("cannot run the peers with {}: it needs PyTorch, built for the device", python);
  }
}

Peers::~Peers() = default;

const std::string& Peers::versions() const {
  return impl_->versions;
}

std::vector<Contestant> Peers::load(const TensorFile& file,
                                    const std::vector<std::string>& families) {
  const fs::path path = share(file);
  std::vector<Contestant> forms;
  for (const Json& form :
       impl_->ask({{"do", "load"}, {"path", path.string()}, {"families", families}})) {
    forms.push_back({form["name"], std::nullopt, form.value("remark", "")});
    if (form.contains("error"))
      forms.back().error = form["error"].get<double>();
    forms.back().check_ms = form.value("ms", 0.0);
  }
  return forms;
}

double Peers::time(const std::string& name, int calls) {
  return impl_->ask({{"do", "time"}, {"name", name}, {"calls", calls}});
}

fs::path Peers::share(const TensorFile& file) {
  fs::path path = impl_->folder.path() / "case.safetensors";
  save_safetensors(path, file);
  return path;
}

Json Peers::ask(const Json& request) {
  return impl_->ask(request);
}

double Peers::measure_matmul_rate() {
  return impl_->ask({{"do", "matmul_rate"}});
}

} // namespace serra::cli
