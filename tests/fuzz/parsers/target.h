// What each parser's fuzz target defines, and what it may use.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace serra::fuzz {

/// Defined by the target: gives `bytes` to the parser, and tells whether it accepted them. It
/// catches only the error that the parser documents, so that any other is a finding.
bool accepts(std::string_view bytes);
/// Defined by the target: inputs to start from, all of which it accepts.
std::vector<std::string> seeds();

/// For parsers that take a path: a file in memory, which holds `bytes` until the next call.
std::filesystem::path file_holding(std::string_view bytes);
/// The contents of the files with this extension, at any depth of a folder of tests/.
std::vector<std::string> fixtures(std::string_view folder, std::string_view extension);
/// Makes a finding of a promise that the parser broke.
void expect(bool holds, const char* promise);

} // namespace serra::fuzz
