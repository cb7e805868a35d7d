// Calls to the functions that the driver provides: `vprintf` and `__assertfail`.

#include "runtime/sim/isa/decoder.h"

#include <cstdio>
#include <cstring>

namespace serra::sim {
namespace {

/// One thread's view of memory during a call.
class Caller {
public:
  Caller(Warp& warp, unsigned lane) : warp_(warp), lane_(lane) {}

  template <class T>
  T read(uint64_t address) const {
    T value;
    std::memcpy(&value, read_generic(warp_, lane_, address, sizeof(T)), sizeof(T));
    return value;
  }

  template <class T>
  T argument(uint64_t offset) const {
    return read<T>(window_of(Space::local) + offset);
  }

  std::string string(uint64_t address) const {
    if (address == 0)
      return "(null)";
    std::string text;
    while (const char c = read<char>(address++))
      text += c;
    return text;
  }

private:
  Warp& warp_;
  unsigned lane_;
};

class Formatter {
public:
  Formatter(Caller caller, uint64_t list) : caller_(caller), list_(list) {}

  std::string run(std::string_view format) {
    for (size_t at = 0; at < format.size();) {
      const size_t start = std::min(format.find('%', at), format.size());
      const size_t end = format.find_first_not_of("#0- +123456789.*hlzjt", start + 1);
      text_ += format.substr(at, end == std::string_view::npos ? end : start - at);
      if (end == std::string_view::npos)
        break;
      conversion(format.substr(start, end - start), format[end]);
      at = end + 1;
    }
    return text_;
  }

  int arguments() const { return arguments_; }

private:
  /// Each argument in the list is aligned to its own size.
  template <class T>
  T next() {
    list_ = align_up(list_, sizeof(T)) + sizeof(T);
    ++arguments_;
    return caller_.read<T>(list_ - sizeof(T));
  }

  template <class T>
  void append(const std::string& specification, T value) {
    const int length = std::snprintf(nullptr, 0, specification.c_str(), value);
    std::string piece(std::max(length, 0), 0);
    std::snprintf(piece.data(), piece.size() + 1, specification.c_str(), value);
    text_ += piece;
  }

  void conversion(std::string_view options, char kind) {
    std::string prefix;
    std::string shortened;
    bool wide = false;
    for (const char c : options) {
      if (c == '*')
        prefix += std::to_string(next<int32_t>());
      else if (c == 'h')
        shortened += c;
      else if (std::strchr("lzjt", c))
        wide = true;
      else
        prefix += c;
    }
    if (kind == '%')
      text_ += '%';
    else if (std::strchr("diouxX", kind) && wide)
      append(prefix + "ll" + kind, next<long long>());
    else if (std::strchr("diouxX", kind))
      append(prefix + shortened + kind, next<int>());
    else if (kind == 'c')
      append(prefix + kind, next<int>());
    else if (std::strchr("eEfFgGaA", kind))
      append(prefix + kind, next<double>());
    else if (kind == 'p')
      append(prefix + kind, reinterpret_cast<void*>(next<uint64_t>()));
    else if (kind == 's')
      append(prefix + kind, caller_.string(next<uint64_t>()).c_str());
    else
      text_.append(options).push_back(kind);
  }

  Caller caller_;
  uint64_t list_;
  int arguments_ = 0;
  std::string text_;
};

/// The frame offsets of the `.param` variables in a list, which must have these sizes.
std::vector<uint64_t> offsets(Decoder& d, const ptx::Operand* list,
                              std::initializer_list<uint64_t> sizes) {
  if (!list || list->elements.size() != sizes.size())
    d.reject(fmt::format("expected a list of {} parameters", sizes.size()));
  std::vector<uint64_t> result;
  for (const uint64_t size : sizes) {
    const auto symbol = d.assembler().find_symbol(list->elements[result.size()].name);
    if (!symbol || symbol->space != Space::local || symbol->bytes != size)
      d.reject(fmt::format("value {} must be a .param of {} bytes", result.size() + 1, size));
    result.push_back(symbol->offset);
  }
  return result;
}

void print(Decoder& d, const CallSite& site) {
  const auto in = offsets(d, site.arguments, {8, 8});
  const auto out = site.results ? offsets(d, site.results, {4}) : std::vector<uint64_t>();
  d.emit([=](Warp& warp, Mask mask) {
    for (const unsigned lane : LanesOf(mask)) {
      const Caller caller(warp, lane);
      const auto format = caller.argument<uint64_t>(in[0]);
      Formatter formatter(caller, caller.argument<uint64_t>(in[1]));
      const std::string text = format ? formatter.run(caller.string(format)) : "";
      std::fwrite(text.data(), 1, text.size(), stdout);
      const int32_t status = format ? formatter.arguments() : -1;
      for (const uint64_t offset : out)
        std::memcpy(warp.local(lane) + offset, &status, sizeof(status));
    }
    std::fflush(stdout);
  });
}

void fail_assertion(Decoder& d, const CallSite& site) {
  d.emit([in = offsets(d, site.arguments, {8, 8, 4, 8, 8})](Warp& warp, Mask mask) {
    const Caller caller(warp, first_lane(mask));
    const auto text = [&](size_t i) { return caller.string(caller.argument<uint64_t>(in[i])); };
    warp.fault(first_lane(mask), CUDA_ERROR_ASSERT,
               fmt::format("{}:{}: {}: Assertion `{}` failed.", text(1),
                           caller.argument<uint32_t>(in[2]), text(3), text(0)));
  });
}

/// Calls to functions with a body never get here, as they are expanded in place.
void call(Decoder& d) {
  d.take("uni");
  const CallSite site(d.instruction());
  while (d.more())
    d.next();
  if (site.callee == "vprintf")
    print(d, site);
  else if (site.callee == "__assertfail")
    fail_assertion(d, site);
  else
    d.reject(fmt::format("'{}' is not a function defined in this module", site.callee));
}

} // namespace

void add_call_opcodes(Opcodes& opcodes) {
  opcodes.emplace("call", call);
}

} // namespace serra::sim
