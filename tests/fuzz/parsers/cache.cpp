// An input is a file of the disk cache without its checksum, which is added so that the rest is
// reached.

#include "jit/lib/cache/entry_format.h"
#include "tests/fuzz/parsers/target.h"

namespace serra::fuzz {
namespace {

const jit::Key key{0x0123456789abcdef, 0xfedcba9876543210};

} // namespace

bool accepts(std::string_view bytes) {
  const jit::Key checksum = jit::Key::of(bytes);
  const std::string file =
      std::string(reinterpret_cast<const char*>(&checksum), sizeof checksum).append(bytes);
  expect(!jit::decode_entry(key, bytes), "an entry needs its checksum");
  const auto label = jit::read_label(std::string_view(file).substr(0, jit::entry_head_bytes));
  const auto parts = jit::decode_entry(key, file);
  if (parts)
    expect(label && jit::decode_entry(key, jit::encode_entry(key, *label, *parts)) == parts,
           "an entry that loads is listed, and can be stored again");
  return parts.has_value();
}

std::vector<std::string> seeds() {
  const auto unchecked = [](const jit::EntryLabel& label, const std::vector<std::string>& parts) {
    return jit::encode_entry(key, label, parts).substr(sizeof(jit::Key));
  };
  // With the first format's number, the label's fields pass for parts.
  std::string first_format = unchecked({"0", "object"}, {"", "", ""});
  first_format[first_format.find('2')] = '1';
  return {unchecked({}, {}), unchecked({"softmax", "sm_80"}, {"1024", "", "cubin", "ptx", "log"}),
          unchecked({std::string(300, 'n'), "cpu"}, {"serra tuning 1\n", "tiles [32]"}),
          first_format};
}

} // namespace serra::fuzz
