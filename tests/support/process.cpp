#include "tests/support/process.h"

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <fcntl.h>
#include <fstream>
#include <spawn.h>
#include <sys/wait.h>
#include <system_error>
#include <unistd.h>

namespace serra::test {
namespace {

namespace fs = std::filesystem;

int wait_for(pid_t id) {
  int status = 0;
  while (waitpid(id, &status, 0) < 0)
    if (errno != EINTR)
      throw std::system_error(errno, std::generic_category(), "waitpid");
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

void assign(const std::string& name, const char* value) {
  if (value)
    setenv(name.c_str(), value, 1);
  else
    unsetenv(name.c_str());
}

} // namespace

TemporaryDirectory::TemporaryDirectory() : owner_(getpid()) {
  std::string pattern = fs::temp_directory_path() / "serra-test-XXXXXX";
  if (!mkdtemp(pattern.data()))
    throw std::system_error(errno, std::generic_category(), pattern);
  path_ = pattern;
}

TemporaryDirectory::~TemporaryDirectory() {
  std::error_code ignored;
  if (getpid() == owner_)
    fs::remove_all(path_, ignored);
}

std::vector<fs::path> TemporaryDirectory::files() const {
  std::vector<fs::path> result;
  for (const auto& entry : fs::recursive_directory_iterator(path_))
    if (entry.is_regular_file())
      result.push_back(entry.path());
  std::ranges::sort(result);
  return result;
}

std::string read_file(const fs::path& path) {
  std::string bytes(fs::file_size(path), '\0');
  std::ifstream(path, std::ios::binary).read(bytes.data(), std::ssize(bytes));
  return bytes;
}

void write_file(const fs::path& path, std::string_view bytes) {
  if (!(std::ofstream(path, std::ios::binary) << bytes << std::flush))
    throw std::system_error(errno, std::generic_category(), path);
}

ScopedVariable::ScopedVariable(std::string name, const char* value) : name_(std::move(name)) {
  if (const char* before = std::getenv(name_.c_str()))
    before_ = before;
  assign(name_, value);
}

ScopedVariable::~ScopedVariable() {
  assign(name_, before_ ? before_->c_str() : nullptr);
}

Child::Child(const std::function<bool()>& body) : id_(fork()) {
  if (id_ < 0)
    throw std::system_error(errno, std::generic_category(), "fork");
  if (id_ > 0)
    return;
  alarm(60);
  try {
    std::_Exit(body() ? 0 : 1);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "the child threw: %s\n", error.what());
    std::_Exit(1);
  }
}

bool Child::succeeded() const {
  return wait_for(id_) == 0;
}

Outcome run_program(const std::vector<std::string>& arguments) {
  const TemporaryDirectory folder;
  const fs::path out = folder.path() / "out";
  const fs::path err = folder.path() / "err";
  std::vector<char*> pointers(arguments.size() + 1);
  std::ranges::transform(arguments, pointers.begin(),
                         [](const std::string& text) { return const_cast<char*>(text.c_str()); });

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, out.c_str(), O_WRONLY | O_CREAT, 0600);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, err.c_str(), O_WRONLY | O_CREAT, 0600);
  pid_t id = 0;
  const int error = posix_spawn(&id, pointers[0], &actions, nullptr, pointers.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0)
    throw std::system_error(error, std::generic_category(), arguments[0]);
  const int status = wait_for(id);
  return {status, read_file(out), read_file(err)};
}

fs::path beside_test(std::string_view name) {
  return fs::read_symlink("/proc/self/exe").parent_path() / name;
}

} // namespace serra::test
