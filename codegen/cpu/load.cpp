// From an object file to code that can be called.
#include <llvm/ExecutionEngine/Orc/Core.h>
#include <llvm/ExecutionEngine/Orc/ObjectLinkingLayer.h>
#if __has_include(<llvm/ExecutionEngine/Orc/AbsoluteSymbols.h>)
#include <llvm/ExecutionEngine/Orc/AbsoluteSymbols.h>
#endif
#if __has_include(<llvm/ExecutionEngine/Orc/SelfExecutorProcessControl.h>)
#include <llvm/ExecutionEngine/Orc/SelfExecutorProcessControl.h>
#endif

#include "codegen/cpu/jit.h"
#include "codegen/cpu/library_functions.h"
#include "codegen/cpu/translate.h"
#include "ir/forks.h"

namespace hagane::codegen::cpu {
namespace {

namespace orc = llvm::orc;

/// Links each object into a library of its own, since all kernels have the same name. It starts no threads.
class Linker {
 public:
  Linker()
      : session_(llvm::cantFail(
            orc::SelfExecutorProcessControl::Create(nullptr, std::make_unique<orc::InPlaceTaskDispatcher>()))),
        layer_(session_),
        imports_(session_.createBareJITDylib("imports")) {
    session_.setErrorReporter([this](llvm::Error error) { last_problem_ = llvm::toString(std::move(error)); });
    orc::SymbolMap symbols;
    for (const auto& [name, address] : library_functions()) {
      symbols[session_.intern(name)] = {orc::ExecutorAddr::fromPtr(address),
                                        llvm::JITSymbolFlags::Exported | llvm::JITSymbolFlags::Callable};
    }
    llvm::cantFail(imports_.define(orc::absoluteSymbols(std::move(symbols))));
  }

  LoadedKernel load(const std::string& object) {
    std::unique_lock lock(mutex_);
    orc::JITDylib& library = session_.createBareJITDylib(std::to_string(libraries_++));
    library.addToLinkOrder(imports_);
    auto entry = link(library, object);
    if (!entry) {
      const std::string problem = llvm::toString(entry.takeError());
      llvm::consumeError(session_.removeJITDylib(library));
      ir::fail({}, "cannot load a kernel: {}", last_problem_.empty() ? problem : last_problem_);
    }
    lock.unlock();
    return {entry->getAddress().toPtr<runtime::KernelFunction>(),
            std::shared_ptr<orc::JITDylib>(&library, [this](orc::JITDylib* unused) { unload(*unused); })};
  }

 private:
  llvm::Expected<orc::ExecutorSymbolDef> link(orc::JITDylib& library, const std::string& object) {
    last_problem_.clear();
    if (llvm::Error error = layer_.add(library, llvm::MemoryBuffer::getMemBufferCopy(object))) return error;
    return session_.lookup({&library}, kKernelSymbol);
  }

  void unload(orc::JITDylib& library) {
    const std::scoped_lock lock(mutex_);
    llvm::consumeError(session_.removeJITDylib(library));
  }

  ir::ForkSafeMutex<> mutex_;  // linking is quick, and one at a time keeps each failure with its cause
  orc::ExecutionSession session_;
  orc::ObjectLinkingLayer layer_;
  orc::JITDylib& imports_;
  std::string last_problem_;
  uint64_t libraries_ = 0;
};

}  // namespace

LoadedKernel load_object(const std::string& object) {
  const ir::ForkDelay delay(ir::Section::Long);
  runtime::require_spare_memory();
  static auto& linker = *new Linker;  // outlives every static that holds a kernel
  return linker.load(object);
}

}  // namespace hagane::codegen::cpu
