#include "jit/lib/noted_launch.h"

namespace serra::jit {

std::vector<NotedLaunch::Argument> NotedLaunch::own(std::span<const LaunchArgument> arguments) {
  const auto owned = []<class T>(const T& value) -> Argument {
    if constexpr (std::is_pointer_v<T>)
      return *value;
    else if constexpr (std::is_same_v<T, Literal>)
      return value;
    else
      return std::vector(value.begin(), value.end());
  };
  std::vector<Argument> result;
  for (const LaunchArgument& argument : arguments)
    result.push_back(std::visit(owned, argument.value()));
  return result;
}

std::vector<LaunchArgument> NotedLaunch::borrow() const {
  std::vector<LaunchArgument> result;
  result.reserve(arguments.size());
  for (const Argument& argument : arguments)
    std::visit([&](const auto& value) { result.emplace_back(value); }, argument);
  return result;
}

void NotedLaunch::for_each_tensor(const std::function<void(Tensor&, bool)>& visit) {
  for (std::size_t position = 0; position < arguments.size(); ++position) {
    Argument& argument = arguments[position];
    if (auto* tensor = std::get_if<Tensor>(&argument)) {
      visit(*tensor, parameters[position].kind == Parameter::Kind::pointer);
    } else if (auto* jagged = std::get_if<JaggedTensor>(&argument)) {
      visit(jagged->values, false);
      visit(jagged->offsets, false);
    } else if (auto* list = std::get_if<std::vector<Tensor>>(&argument)) {
      for (Tensor& member : *list)
        visit(member, false);
    }
  }
}

LaunchState& launch_state() {
  thread_local constinit LaunchState state;
  return state;
}

std::vector<NotedLaunch> note_launches(const Stream& stream, const std::function<void()>& work) {
  struct Restore {
    LaunchState before = launch_state();
    ~Restore() { launch_state() = before; }
  } restore;
  std::vector<NotedLaunch> launches;
  launch_state().noted = &launches;
  launch_state().noted_stream = &stream;
  work();
  return launches;
}

} // namespace serra::jit
