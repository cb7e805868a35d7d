// The JSON that commands print.
#pragma once

#include <nlohmann/json.hpp>

#include <cstdio>

namespace serra::cli {

using Json = nlohmann::ordered_json;

/// As one line. Names come from users' files, so bytes that are not UTF-8 are replaced.
inline std::string json_line(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';
}

inline void print_json(const Json& value) {
  std::fputs(json_line(value).c_str(), stdout);
}

} // namespace serra::cli
