#include "tools/serra/table.h"

#include <fmt/core.h>

#include <algorithm>

namespace serra::cli {

void print_table(const std::vector<Row>& rows) {
  const std::size_t columns = rows.front().size();
  std::vector<std::size_t> widths(columns + 1);
  for (const Row& row : rows)
    for (std::size_t column = 0; column < std::min(row.size(), columns); ++column)
      widths[column] = std::max(widths[column], row[column].size());
  for (const Row& row : rows) {
    std::string line = fmt::format("  {:<{}}", row.front(), widths.front());
    for (std::size_t column = 1; column < row.size(); ++column)
      line += fmt::format("  {:>{}}", row[column], widths.at(column));
    fmt::print("{}\n", line.erase(line.find_last_not_of(' ') + 1));
  }
}

} // namespace serra::cli
