// Whatever MLIR holds by address is numbered in the order that it is met. A name, type or attribute
// is spelled out only the first time.

#include "jit/lib/compiler/fingerprint.h"

#include "mlir/IR/AsmState.h"
#include "mlir/IR/Operation.h"

namespace serra::jit {
namespace {

class Fingerprint {
public:
  explicit Fingerprint(mlir::MLIRContext* context) : state_(context) {}

  void add(mlir::Operation& op) {
    add_printed(op.getName().getIdentifier());
    add_location(op.getLoc());
    add_printed(op.getPropertiesAsAttribute());
    add_printed(op.getRawDictionaryAttrs());
    add_number(op.getNumOperands());
    for (const mlir::Value operand : op.getOperands())
      add_identity(operand.getAsOpaquePointer());
    add_definitions(op.getResults());
    add_number(op.getNumSuccessors());
    for (const mlir::Block* successor : op.getSuccessors())
      add_identity(successor);
    add_number(op.getNumRegions());
    for (mlir::Region& region : op.getRegions()) {
      add_number(region.getBlocks().size());
      for (mlir::Block& block : region)
        add(block);
    }
  }

  Key finish() const { return Hasher().add(text_).add(bytes_of_numbers()).finish(); }

private:
  void add(mlir::Block& block) {
    add_identity(&block);
    add_definitions(block.getArguments());
    for (const mlir::BlockArgument argument : block.getArguments())
      add_location(argument.getLoc());
    add_number(block.getOperations().size());
    for (mlir::Operation& op : block)
      add(op);
  }

  void add_definitions(mlir::ValueRange values) {
    add_number(values.size());
    for (const mlir::Value value : values) {
      add_identity(value.getAsOpaquePointer());
      add_printed(value.getType());
    }
  }

  void add_location(mlir::Location location) {
    const auto place = mlir::dyn_cast<mlir::FileLineColLoc>(location);
    if (!place)
      return add_printed(mlir::Attribute(location));
    add_printed(place.getFilename());
    add_number(place.getLine());
    add_number(place.getColumn());
  }

  void add_printed(auto uniqued) {
    if (!add_identity(uniqued.getAsOpaquePointer()))
      return;
    llvm::raw_string_ostream stream(text_);
    if (uniqued)
      uniqued.print(stream, state_);
    add_number(text_.size());
  }

  /// Tells whether it is new.
  bool add_identity(const void* address) {
    const auto [entry, is_new] = identities_.try_emplace(address, identities_.size());
    add_number(entry->second);
    return is_new;
  }

  void add_number(std::size_t number) { numbers_.push_back(static_cast<std::uint32_t>(number)); }
  std::string_view bytes_of_numbers() const {
    return {reinterpret_cast<const char*>(numbers_.data()), numbers_.size() * sizeof numbers_[0]};
  }

  mlir::AsmState state_;
  llvm::DenseMap<const void*, std::uint32_t> identities_;
  std::vector<std::uint32_t> numbers_;
  std::string text_;
};

} // namespace

Key fingerprint(mlir::Operation* root) {
  Fingerprint fingerprint(root->getContext());
  fingerprint.add(*root);
  return fingerprint.finish();
}

} // namespace serra::jit
