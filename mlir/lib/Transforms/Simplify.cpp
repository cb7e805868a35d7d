// Canonicalization with only the patterns that are known to keep a kernel's results.

#include "mlir/lib/Transforms/NarrowMasks.h"
#include "mlir/lib/Transforms/RecoverWindows.h"
#include "serra/mlir/Passes.h"

#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace mlir::tile {
#define GEN_PASS_DEF_SIMPLIFY
#include "serra/mlir/Passes.h.inc"

namespace {

/// Upstream's patterns that are used. A pattern that a later MLIR adds stays out until it has been
/// read and fuzzed. Of those that are left out, `WhileMoveIfDown` gives a wrong value to a result
/// that a loop's condition passes on twice, and `SimplifyTrivialLoops` drops a loop whose distance
/// overflows. The others gain a kernel nothing.
constexpr StringLiteral kTrusted[] = {
    // Identities of integers that wrap.
    "AddIAddConstant", "AddIMulNegativeOneLhs", "AddIMulNegativeOneRhs", "AddISubConstantLHS",
    "AddISubConstantRHS", "AndOfExtSI", "AndOfExtUI", "CmpIExtSI", "CmpIExtUI", "ExtSIOfExtUI",
    "MulIMulIConstant", "OrOfExtSI", "OrOfExtUI", "SubILHSAddConstant", "SubILHSSubConstantLHS",
    "SubILHSSubConstantRHS", "SubIRHSAddConstant", "SubIRHSSubConstantLHS", "SubIRHSSubConstantRHS",
    "SubISubILHSRHSLHS", "TruncIExtSIToExtSI", "TruncIExtUIToExtUI", "TruncIShrSIToTrunciShrUI",
    "XOrINotCmpI", "XOrIOfExtSI", "XOrIOfExtUI",
    // These keep every bit of a float.
    "BitcastOfBitcast", "DivFOfNegF", "MulFOfNegF", "RedundantSelectFalse", "RedundantSelectTrue",
    "SelectI1ToNot", "SelectNotCond", "SelectToExtUI",
    // Branches and loops.
    "CombineIfs", "CombineNestedIfs", "ConditionPropagation", "ConvertTrivialIfToSelect",
    "RemoveEmptyElseBranch", "RemoveStaticCondition", "ReplaceIfYieldWithConditionOrValue",
    // Carried values that never change, or that nothing reads.
    "MakeRegionBranchOpSuccessorInputsDead", "RemoveDeadRegionBranchOpSuccessorInputs",
    "RemoveDuplicateSuccessorInputUses"};

struct Simplify : impl::SimplifyBase<Simplify> {
  LogicalResult initialize(MLIRContext* context) override {
    RewritePatternSet all(context);
    for (RegisteredOperationName op : context->getRegisteredOperations())
      op.getCanonicalizationPatterns(all, context);
    std::erase_if(all.getNativePatterns(), [](const std::unique_ptr<RewritePattern>& pattern) {
      StringRef name = pattern->getDebugName();
      return !llvm::is_contained(kTrusted, name.substr(name.rfind(':') + 1));
    });
    context->getOrLoadDialect<TileDialect>()->getCanonicalizationPatterns(all);
    patterns = std::move(all);
    return success();
  }

  void runOnOperation() override {
    simplify();
    recoverWindows(getOperation(), [&] { simplify(); });
    // What is known of a mask's start is known only of the simplified kernel.
    if (narrowMasks(getOperation()))
      simplify();
  }

  /// The IR is valid after every rewrite, so stopping short of a fixed point loses only speed.
  void simplify() {
    GreedyRewriteConfig config;
    config.setUseTopDownTraversal().setRegionSimplificationLevel(GreedySimplifyRegionLevel::Normal);
    (void)applyPatternsGreedily(getOperation(), patterns, config);
  }

  FrozenRewritePatternSet patterns;
};

} // namespace
} // namespace mlir::tile
