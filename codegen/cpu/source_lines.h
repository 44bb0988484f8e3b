#pragma once

#include <llvm/IR/DIBuilder.h>
#include <llvm/IR/Module.h>

#include "ir/loop.h"

namespace hagane::codegen::cpu {

/// Describes where instructions come from, to the extent that an assembly listing shows it.
class SourceLines {
 public:
  explicit SourceLines(llvm::Function& kernel) : builder_(*kernel.getParent()) {
    kernel.getParent()->addModuleFlag(llvm::Module::Warning, "Debug Info Version", llvm::DEBUG_METADATA_VERSION);
    llvm::DIFile* file = builder_.createFile(kernel.getName(), "");
    builder_.createCompileUnit(llvm::dwarf::DW_LANG_C, file, "hagane", true, "", 0, "",
                               llvm::DICompileUnit::DebugDirectivesOnly);
    auto* signature = builder_.createSubroutineType(builder_.getOrCreateTypeArray({}));
    subprogram_ = builder_.createFunction(file, kernel.getName(), "", file, 0, signature, 0, llvm::DINode::FlagZero,
                                          llvm::DISubprogram::SPFlagDefinition);
    kernel.setSubprogram(subprogram_);
    builder_.finalize();
  }

  llvm::DebugLoc locate(const ir::Origin& origin) {
    if (origin.file.empty()) return {};
    const std::string name = ir::loop::one_line(origin.file.substr(origin.file.find_last_of('/') + 1));
    auto* scope = builder_.createLexicalBlockFile(subprogram_, builder_.createFile(name, ""));
    return llvm::DILocation::get(subprogram_->getContext(), origin.line, 0, scope);
  }

 private:
  llvm::DIBuilder builder_;
  llvm::DISubprogram* subprogram_;
};

}  // namespace hagane::codegen::cpu
