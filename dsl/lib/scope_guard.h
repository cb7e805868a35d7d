// Keeps a scope open while a user's callback is traced, and tidies up if that throws.
#pragma once

#include "dsl/lib/trace.h"

namespace serra::detail {

class ScopeGuard {
public:
  /// See `Trace::open`.
  ScopeGuard(const SourceLocation& where, mlir::TypeRange leading, bool carries)
      : scope_(&At(where)->open(leading, carries)), id_(scope_->id) {}
  ScopeGuard(const ScopeGuard&) = delete;
  ScopeGuard& operator=(const ScopeGuard&) = delete;
  ~ScopeGuard() { Trace::current()->abandon(id_); }

  Scope& scope() const { return *scope_; }
  mlir::Block& block() const { return scope_->block(); }
  Scope close() const { return Trace::current()->close(); }

private:
  Scope* scope_;
  std::uint64_t id_;
};

} // namespace serra::detail
