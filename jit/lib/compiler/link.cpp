#include "jit/lib/compiler/link.h"

#include "support/fail.h"

#include "llvm/Object/ELFObjectFile.h"
#include "llvm/Support/Endian.h"

#include <map>

namespace serra::jit {
namespace {

using llvm::cantFail;
using namespace llvm::object;
namespace elf = llvm::ELF;

/// The size of an import's address, and of the stub that jumps to it.
constexpr std::size_t word = sizeof(std::uint64_t);
/// An image is mapped at a multiple of this.
constexpr std::size_t page = 4096;

class Linker {
public:
  explicit Linker(const std::string& object)
      : file_(cantFail(ELF64LEObjectFile::create({object, "kernel"}))) {
    for (const ELFSymbolRef& symbol : file_.symbols())
      if (is_import(symbol) && symbol.getBinding() != elf::STB_LOCAL)
        image_.imports.push_back(cantFail(symbol.getName()).str());
    image_.bytes.resize(word * image_.imports.size());
    for (std::size_t import = 0; import < image_.imports.size(); ++import)
      add_stub(import);
    for (const ELFSectionRef section : file_.sections())
      place(section);
    for (const SectionRef& list : file_.sections())
      if (const section_iterator patched = cantFail(list.getRelocatedSection());
          patched != file_.section_end() && starts_.contains(patched->getIndex()))
        for (const ELFRelocationRef relocation : list.relocations())
          apply(relocation, starts_[patched->getIndex()]);
  }

  HostImage finish(const std::string& entry) && {
    for (const SymbolRef& symbol : file_.symbols())
      if (cantFail(symbol.getName()) == entry)
        image_.entry = address_of(symbol);
    return std::move(image_);
  }

private:
  bool is_import(const SymbolRef& symbol) const {
    return cantFail(symbol.getSection()) == file_.section_end();
  }
  bool is_arm() const { return file_.getArch() == llvm::Triple::aarch64; }
  std::size_t stub_of(std::size_t import) const { return word * (image_.imports.size() + import); }
  std::size_t import_of(const SymbolRef& symbol) const {
    return llvm::find(image_.imports, cantFail(symbol.getName())) - image_.imports.begin();
  }
  /// For a function of another library, that of its stub.
  std::size_t address_of(const SymbolRef& symbol) const {
    if (is_import(symbol))
      return stub_of(import_of(symbol));
    return starts_.at(cantFail(symbol.getSection())->getIndex()) + cantFail(symbol.getValue());
  }
  void refer(std::size_t from, std::size_t to) {
    llvm::support::endian::write32le(&image_.bytes.at(from), static_cast<std::uint32_t>(to - from));
  }
  /// Fills a field of an Arm instruction, which is 0 so far, with the low bits of `value`.
  void set_field(std::size_t at, int first_bit, int bits, std::size_t value) {
    char* instruction = &image_.bytes.at(at);
    const auto field = static_cast<std::uint32_t>(value % (1U << bits)) << first_bit;
    llvm::support::endian::write32le(instruction,
                                     llvm::support::endian::read32le(instruction) | field);
  }

  void add_stub(std::size_t import) {
    if (is_arm()) {
      // ldr x16, distance; br x16
      image_.bytes.append("\x10\0\0\x58\0\x02\x1f\xd6", word);
      set_field(stub_of(import), 5, 19, (word * import - stub_of(import)) / 4);
    } else {
      // jmp *distance(%rip), padded with traps
      image_.bytes.append("\xff\x25\0\0\0\0\xcc\xcc", word);
      refer(stub_of(import) + 2, word * import - sizeof(std::uint32_t));
    }
  }

  void place(const ELFSectionRef& section) {
    // Kernels never unwind.
    if (!(section.getFlags() & elf::SHF_ALLOC) || cantFail(section.getName()) == ".eh_frame")
      return;
    if (section.getFlags() & elf::SHF_WRITE)
      fail<InternalError>("a CPU kernel has writable data in {}",
                          cantFail(section.getName()).str());
    image_.bytes.resize(llvm::alignTo(image_.bytes.size(), section.getAlignment()));
    starts_[section.getIndex()] = image_.bytes.size();
    image_.bytes += cantFail(section.getContents());
  }

  void apply(const ELFRelocationRef& relocation, std::size_t start) {
    const SymbolRef symbol = *relocation.getSymbol();
    const std::size_t at = start + relocation.getOffset();
    const std::size_t addend = cantFail(relocation.getAddend());
    const std::size_t to = address_of(symbol) + addend;
    const auto within_page = [&](std::size_t unit) { set_field(at, 10, 12, to % page / unit); };
    // The two architectures' numbers do not overlap.
    switch (relocation.getType()) {
    case elf::R_AARCH64_CALL26:
    case elf::R_AARCH64_JUMP26:
      return set_field(at, 0, 26, (to - at) / 4);
    case elf::R_AARCH64_ADR_PREL_PG_HI21:
      set_field(at, 29, 2, to / page - at / page);
      return set_field(at, 5, 19, (to / page - at / page) / 4);
    case elf::R_AARCH64_ADD_ABS_LO12_NC:
    case elf::R_AARCH64_LDST8_ABS_LO12_NC:
      return within_page(1);
    case elf::R_AARCH64_LDST16_ABS_LO12_NC:
      return within_page(2);
    case elf::R_AARCH64_LDST32_ABS_LO12_NC:
      return within_page(4);
    case elf::R_AARCH64_LDST64_ABS_LO12_NC:
      return within_page(8);
    case elf::R_AARCH64_LDST128_ABS_LO12_NC:
      return within_page(16);
    case elf::R_AARCH64_PREL32:
    case elf::R_X86_64_PC32:
    case elf::R_X86_64_PLT32:
      return refer(at, to);
    case elf::R_X86_64_GOTPCREL:
    case elf::R_X86_64_GOTPCRELX:
    case elf::R_X86_64_REX_GOTPCRELX:
      if (is_import(symbol))
        return refer(at, word * import_of(symbol) + addend);
      [[fallthrough]];
    default:
      fail<InternalError>("a CPU kernel has a relocation of type {}", relocation.getType());
    }
  }

  ELF64LEObjectFile file_;
  HostImage image_;
  /// Where each section lies in the image, by its index.
  std::map<std::uint64_t, std::size_t> starts_;
};

} // namespace

HostImage link_image(const std::string& object, const std::string& entry) {
  return Linker(object).finish(entry);
}

} // namespace serra::jit
