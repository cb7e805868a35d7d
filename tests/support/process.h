// Scratch folders, environment variables and child processes for tests.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <sys/types.h>
#include <vector>

namespace serra::test {

/// A new private folder, removed with all it holds by the process that made it.
class TemporaryDirectory {
public:
  TemporaryDirectory();
  TemporaryDirectory(const TemporaryDirectory&) = delete;
  TemporaryDirectory& operator=(const TemporaryDirectory&) = delete;
  ~TemporaryDirectory();

  const std::filesystem::path& path() const { return path_; }
  /// The regular files at any depth, sorted.
  std::vector<std::filesystem::path> files() const;

private:
  std::filesystem::path path_;
  pid_t owner_;
};

std::string read_file(const std::filesystem::path& path);
void write_file(const std::filesystem::path& path, std::string_view bytes);

/// Sets an environment variable for a scope, or unsets it if `value` is null.
class ScopedVariable {
public:
  ScopedVariable(std::string name, const char* value);
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;
  ~ScopedVariable();

private:
  std::string name_;
  std::optional<std::string> before_;
};

/// A forked copy of the test that runs `body` and exits. Catch's assertions do not reach the
/// parent, so the body returns its verdict. One that hangs is killed after a minute.
class Child {
public:
  explicit Child(const std::function<bool()>& body);
  /// Waits, and tells whether the body returned true.
  bool succeeded() const;

private:
  pid_t id_;
};

struct Outcome {
  int status; ///< The exit code, or 128 plus the signal.
  std::string out;
  std::string err;
};

/// Runs a program, with no shell, and waits for it.
Outcome run_program(const std::vector<std::string>& arguments);

/// A program or file in the folder of the running test.
std::filesystem::path beside_test(std::string_view name);

} // namespace serra::test
