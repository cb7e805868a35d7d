// Options whose text Serra parses itself, so that an error names the option and what it expected.
#pragma once

#include "support/fail.h"
#include "support/parse.h"

#include <CLI/CLI.hpp>

namespace serra::cli {

/// The whole of `text`, which CLI11 would let be octal, or out of range.
template <class T>
T number(const std::string& text, T least, T most) {
  const std::optional<T> value = parse_number<T>(CLI::detail::trim_copy(text));
  if (!value || !(*value >= least) || *value > most)
    fail("expected {} from {} to {}, got '{}'", std::is_integral_v<T> ? "an integer" : "a number",
         least, most, text);
  return *value;
}

/// An option whose errors name it.
inline CLI::Option* add_parsed(CLI::App& command, const std::string& names, const std::string& help,
                               const std::function<void(const std::string&)>& take) {
  const auto named = [=](const std::string& text) {
    try {
      take(text);
    } catch (const ArgumentError& error) {
      fail("{}: {}", names, error.what());
    }
  };
  return command.add_option_function<std::string>(names, named, help);
}

template <class T>
CLI::Option* add_number(CLI::App& command, const std::string& names, T& value,
                        std::type_identity_t<T> least, std::type_identity_t<T> most,
                        const std::string& help) {
  const auto take = [=, &value](const std::string& text) { value = number(text, least, most); };
  return add_parsed(command, names, help, take)
      ->type_name(std::is_integral_v<T> ? "INT" : "FLOAT")
      ->default_str(fmt::to_string(value));
}

inline CLI::Option* add_list(CLI::App& command, const std::string& names, const std::string& help,
                             const std::function<void(const std::string&)>& take) {
  const auto each = [take](const std::string& list) {
    if (list.ends_with(','))
      fail("the list '{}' ends with a comma", list);
    for (const std::string& text : list.empty() ? CLI::results_t() : CLI::detail::split(list, ','))
      take(text);
  };
  return add_parsed(command, names, help, each)->type_name("A,B,...");
}

CLI::Option* add_choice(CLI::App& command, const std::string& names, auto& choice, auto parse,
                        const std::string& help) {
  return add_parsed(command, names, help,
                    [=, &choice](const std::string& text) { choice = parse(text); });
}

} // namespace serra::cli
