// From Loop IR to an object file. No LLVM optimiser runs: the Builder has hoisted and numbered the values already.
#include <llvm/ADT/StringExtras.h>
#include <llvm/IR/AssemblyAnnotationWriter.h>
#include <llvm/IR/DebugInfoMetadata.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>
#include <llvm/MC/MCSubtargetInfo.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Support/FormattedStream.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/TargetParser/Host.h>
#include <unistd.h>

#include <mutex>

#include "codegen/cpu/jit.h"
#include "codegen/cpu/machine.h"
#include "ir/forks.h"

namespace hagane::codegen::cpu {
namespace {

int smallest_masked_element(const llvm::TargetMachine& machine) {
  if (!machine.getTargetTriple().isX86()) return 0;
  if (machine.getMCSubtargetInfo()->checkFeatures("+avx512bw")) return 1;
  return machine.getMCSubtargetInfo()->checkFeatures("+avx") ? 4 : 0;
}

ProductLanes product_lanes(const llvm::TargetMachine& machine) {
  if (!machine.getTargetTriple().isX86()) return {};
  const auto has = [&](const char* features) { return machine.getMCSubtargetInfo()->checkFeatures(features); };
  return {.vnni = has("+avx512vnni,+avx512vl") ? 16 : (has("+avxvnni") ? 8 : 0),
          .pmaddwd = has("+avx512bw") ? 16 : (has("+avx2") ? 8 : 4),
          .bfloat16 = has("+avx512bf16,+avx512vl") ? 16 : 0};
}

/// Ends each line of LLVM IR with the user's line.
class SourceComments : public llvm::AssemblyAnnotationWriter {
  void printInfoComment(const llvm::Value& value, llvm::formatted_raw_ostream& out) override {
    const auto* instruction = llvm::dyn_cast<llvm::Instruction>(&value);
    if (instruction == nullptr || !instruction->getDebugLoc()) return;
    out << "  ; " << instruction->getDebugLoc()->getFilename() << ':' << instruction->getDebugLoc().getLine();
  }
};

/// LLVM's code generator for one machine and one kind of file, for one thread at a time.
class Generator {
 public:
  Generator(const Machine& machine, llvm::CodeGenFileType file_type)
      : machine_(create_target_machine(machine)), stream_(output_) {
    ir::ensure(!machine_->addPassesToEmitFile(passes_, stream_, nullptr, file_type), "LLVM cannot emit this file");
  }

  /// With `llvm_ir` to fill in, the code is checked and carries source lines.
  std::string generate(const ir::loop::Function& function, std::string* llvm_ir = nullptr) {
    llvm::LLVMContext context;
    context.setDiscardValueNames(llvm_ir == nullptr);
    llvm::Module module("hagane", context);
    set_machine(module, *machine_);
    TranslateOptions options = options_for(*machine_);
    options.source_lines = llvm_ir != nullptr;
    translate(function, options, module);
    if (llvm_ir != nullptr) *llvm_ir = print_verified(module);
    output_.clear();
    passes_.run(module);
    return {output_.begin(), output_.end()};
  }

 private:
  static std::string print_verified(const llvm::Module& module) {
    std::string text;
    llvm::raw_string_ostream stream(text);
    if (llvm::verifyModule(module, &stream)) ir::internal_error(text);
    SourceComments comments;
    module.print(stream, &comments);
    return text;
  }

  std::unique_ptr<llvm::TargetMachine> machine_;
  llvm::SmallVector<char, 0> output_;
  llvm::raw_svector_ostream stream_;
  llvm::legacy::PassManager passes_;
};

/// Generators for the host that no thread is using. Setting one up would add half again to a small kernel's time.
class IdleGenerators {
 public:
  std::unique_ptr<Generator> take() {
    if (const std::scoped_lock lock(mutex_); !idle_.empty()) return idle_.pop_back_val();
    return std::make_unique<Generator>(host_machine(), llvm::CodeGenFileType::ObjectFile);
  }

  void give_back(std::unique_ptr<Generator> generator) {
    const std::scoped_lock lock(mutex_);
    idle_.push_back(std::move(generator));
  }

 private:
  std::mutex mutex_;
  llvm::SmallVector<std::unique_ptr<Generator>> idle_;
};

// The listing has a run of its own, so that asking for it cannot change the object.
void fill_in(Listing* listing, const ir::loop::Function& function, const Machine& machine) {
  if (listing == nullptr) return;
  listing->assembly = Generator(machine, llvm::CodeGenFileType::AssemblyFile).generate(function, &listing->llvm_ir);
}

Machine detect_machine() {
  std::vector<std::string> features;
  for (const auto& feature : llvm::sys::getHostCPUFeatures()) {
    features.push_back((feature.getValue() ? "+" : "-") + feature.getKey().str());
  }
  llvm::sort(features);
  return {llvm::sys::getProcessTriple(), llvm::sys::getHostCPUName().str(), llvm::join(features, ",")};
}

Target detect_target() {
  Target target = target_of(host_machine());
#ifdef _SC_LEVEL1_DCACHE_SIZE
  if (const int64_t bytes = sysconf(_SC_LEVEL1_DCACHE_SIZE); bytes > 0) target.l1_bytes = bytes;
  if (const int64_t bytes = sysconf(_SC_LEVEL2_CACHE_SIZE); bytes > 0) target.l2_bytes = bytes;
#endif
  return target;
}

}  // namespace

std::unique_ptr<llvm::TargetMachine> create_target_machine(const Machine& machine) {
  runtime::require_spare_memory();
  static std::once_flag initialised;
  std::call_once(initialised, [] {
    llvm::InitializeNativeTarget();
    llvm::InitializeNativeTargetAsmPrinter();
  });
#if LLVM_VERSION_MAJOR >= 21
  const llvm::Triple triple(machine.triple);
#else
  const std::string& triple = machine.triple;
#endif
  std::string problem;
  const llvm::Target* target = llvm::TargetRegistry::lookupTarget(triple, problem);
  if (target == nullptr) ir::fail({}, "cannot generate code for {}: {}", machine.triple, problem);
  llvm::TargetOptions options;
  options.MCOptions.AsmVerbose = true;
  return std::unique_ptr<llvm::TargetMachine>(
      target->createTargetMachine(triple, machine.cpu, machine.features, options, llvm::Reloc::PIC_,
                                  llvm::CodeModel::Small, llvm::CodeGenOptLevel::Less));
}

TranslateOptions options_for(const llvm::TargetMachine& machine) {
  return {.smallest_masked_element = smallest_masked_element(machine), .product_lanes = product_lanes(machine)};
}

Target target_of(const Machine& machine) {
  const auto has = [&](std::string_view feature) {
    return llvm::is_contained(llvm::split(machine.features, ','), llvm::StringRef(feature));
  };
  Target target;
  target.vector_bytes = has("+avx512bw") ? 64 : has("+avx") ? 32 : 16;
  target.vector_registers = has("+avx512bw") || llvm::Triple(machine.triple).isAArch64() ? 32 : 16;
  const ProductLanes products = product_lanes(*create_target_machine(machine));
  target.multiplies_bytes = 4 * products.vnni >= target.vector_bytes;
  target.multiplies_int16 = 4 * products.pmaddwd >= target.vector_bytes;
  target.multiplies_bfloat16 = 4 * products.bfloat16 >= target.vector_bytes;
  return target;
}

void set_machine(llvm::Module& module, const llvm::TargetMachine& machine) {
  module.setDataLayout(machine.createDataLayout());
#if LLVM_VERSION_MAJOR >= 21
  module.setTargetTriple(machine.getTargetTriple());
#else
  module.setTargetTriple(machine.getTargetTriple().str());
#endif
}

const Machine& host_machine() {
  const ir::ForkDelay delay(ir::Section::Short);
  static const auto& machine = *new Machine(detect_machine());  // a static's destructor may still compile
  return machine;
}

Target host_target() {
  const ir::ForkDelay delay(ir::Section::Short);
  static const Target target = detect_target();
  return target;
}

std::string compile_to_object(const ir::loop::Function& function, Listing* listing) {
  const ir::ForkDelay delay(ir::Section::Long);
  runtime::require_spare_memory();
  static auto& idle = *new IdleGenerators;  // never destroyed, since LLVM's own statics may go first
  ir::loop::verify(function);
  fill_in(listing, function, host_machine());
  std::unique_ptr<Generator> generator = idle.take();
  std::string object = generator->generate(function);
  idle.give_back(std::move(generator));
  return object;
}

std::string compile_to_object(const ir::loop::Function& function, const Machine& machine, Listing* listing) {
  const ir::ForkDelay delay(ir::Section::Long);
  ir::loop::verify(function);
  fill_in(listing, function, machine);
  return Generator(machine, llvm::CodeGenFileType::ObjectFile).generate(function);
}

}  // namespace hagane::codegen::cpu
