// Prints rows of text in aligned columns.
#pragma once

#include <string>
#include <vector>

namespace serra::cli {

using Row = std::vector<std::string>;

/// Prints to stdout, indented, with the first column to the left and the others to the right. A
/// row may end early, or have one cell more than the first row: a remark, which is not aligned.
void print_table(const std::vector<Row>& rows);

} // namespace serra::cli
