#include "codegen/cpu/package.h"

#include <llvm/IR/Constants.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/MC/MCSubtargetInfo.h>
#include <llvm/Support/TargetSelect.h>

#include <array>
#include <mutex>

#include "codegen/cpu/machine.h"

namespace hagane::codegen::cpu {
namespace {

enum Word : uint8_t { kEax, kEbx, kEcx };
constexpr int kYmm = 0x06;
constexpr int kZmm = 0xe6;
constexpr int kExtended = INT32_MIN + 1;  // 0x80000001

/// Those that kernels gain by. Whatever one of them implies is among them too.
constexpr std::array kX86Features = {
    Feature{"sse3", 1, 0, kEcx, 0},
    Feature{"ssse3", 1, 0, kEcx, 9},
    Feature{"sse4.1", 1, 0, kEcx, 19},
    Feature{"sse4.2", 1, 0, kEcx, 20},
    Feature{"popcnt", 1, 0, kEcx, 23},
    Feature{"avx", 1, 0, kEcx, 28, kYmm},
    Feature{"fma", 1, 0, kEcx, 12, kYmm},
    Feature{"f16c", 1, 0, kEcx, 29, kYmm},
    Feature{"avx2", 7, 0, kEbx, 5, kYmm},
    Feature{"bmi", 7, 0, kEbx, 3},
    Feature{"bmi2", 7, 0, kEbx, 8},
    Feature{"avx512f", 7, 0, kEbx, 16, kZmm},
    Feature{"avx512dq", 7, 0, kEbx, 17, kZmm},
    Feature{"avx512cd", 7, 0, kEbx, 28, kZmm},
    Feature{"avx512bw", 7, 0, kEbx, 30, kZmm},
    Feature{"avx512vl", 7, 0, kEbx, 31, kZmm},
    Feature{"avx512vbmi", 7, 0, kEcx, 1, kZmm},
    Feature{"avx512vnni", 7, 0, kEcx, 11, kZmm},
    Feature{"avxvnni", 7, 1, kEax, 4, kYmm},
    Feature{"avx512bf16", 7, 1, kEax, 5, kZmm},
    Feature{"lzcnt", kExtended, 0, kEcx, 5},
};

constexpr std::array kArmFeatures = {Feature{"neon", 0, 0, 0, 1}, Feature{"dotprod", 0, 0, 0, 20}};

void initialize_targets() {
  static std::once_flag initialised;
  std::call_once(initialised, [] {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
    LLVMInitializeAArch64TargetInfo();
    LLVMInitializeAArch64Target();
    LLVMInitializeAArch64TargetMC();
    LLVMInitializeAArch64AsmPrinter();
  });
}

llvm::Triple parse_triple(const std::string& text) {
  llvm::Triple triple(llvm::Triple::normalize(text.empty() ? host_machine().triple : text));
  const bool is_known = triple.getArch() == llvm::Triple::x86_64 || triple.getArch() == llvm::Triple::aarch64;
  const bool has_narrow_pointers = triple.isX32() || triple.getEnvironment() == llvm::Triple::GNUILP32;
  if (!is_known || !triple.isOSLinux() || has_narrow_pointers)
    ir::fail({"--target"}, "expected x86_64-linux-gnu or aarch64-linux-gnu, not `{}`", text);
  return triple;
}

}  // namespace

Destination find_destination(const std::string& triple, const std::string& cpu) {
  initialize_targets();
  const llvm::Triple parsed = parse_triple(triple);
  const bool is_ours = parsed.getArch() == llvm::Triple(host_machine().triple).getArch();
  const bool is_native = is_ours && (cpu.empty() || cpu == "native");
  Machine oldest = {parsed.str(), parsed.isX86() ? "x86-64" : "generic"};
  Machine named = {parsed.str(), !cpu.empty() ? cpu : parsed.isX86() ? "x86-64-v3" : "generic"};
  if (is_native) named = host_machine();
  const bool is_known = create_target_machine(oldest)->getMCSubtargetInfo()->isCPUStringValid(named.cpu);
  const auto described = is_known ? create_target_machine(named) : nullptr;
  if (!is_known || (parsed.isX86() && !described->getMCSubtargetInfo()->checkFeatures("+64bit"))) {
    ir::fail({"--cpu"}, "`{}` is no CPU of {}; LLVM's names are such as {}", cpu, parsed.getArchName().str(),
             parsed.isX86() ? "x86-64-v2, x86-64-v3, x86-64-v4 and znver3" : "generic, cortex-a72 and neoverse-n1");
  }

  Destination destination = {.machine = std::move(oldest), .tuned_for = named.cpu};
  for (const Feature& feature : parsed.isX86() ? std::span<const Feature>(kX86Features) : kArmFeatures) {
    const std::string flag = fmt::format("+{}", feature.name);
    if (!described->getMCSubtargetInfo()->checkFeatures(flag)) continue;
    destination.machine.features += (destination.features.empty() ? "" : ",") + flag;
    destination.features.push_back(feature);
  }
  destination.target = is_native ? host_target() : target_of(destination.machine);
  return destination;
}

std::string package(std::span<const ir::loop::Function> kernels, std::string_view description,
                    const std::string& symbol, const Destination& destination) {
  const std::unique_ptr<llvm::TargetMachine> machine = create_target_machine(destination.machine);
  llvm::LLVMContext context;
  context.setDiscardValueNames(true);
  llvm::Module module("hagane", context);
  set_machine(module, *machine);

  std::vector<llvm::Constant*> functions;
  for (const ir::loop::Function& kernel : kernels) {
    translate(kernel, options_for(*machine), module);
    llvm::Function* const function = module.getFunction(kKernelSymbol);
    function->setName(fmt::format("{}.kernel{}", symbol, functions.size()));
    function->setLinkage(llvm::GlobalValue::InternalLinkage);
    function->addFnAttr("tune-cpu", destination.tuned_for);
    functions.push_back(function);
  }

  const auto define = [&](const std::string& name, llvm::Constant* value) {
    auto* const global = llvm::cast<llvm::GlobalVariable>(module.getOrInsertGlobal(name, value->getType()));
    global->setInitializer(value);
    global->setConstant(true);
    global->setAlignment(llvm::Align(sizeof(int64_t)));
    if (name != symbol) global->setLinkage(llvm::GlobalValue::InternalLinkage);
    return global;
  };
  auto* const table_type = llvm::ArrayType::get(llvm::PointerType::getUnqual(context), functions.size());
  const std::array<llvm::Constant*, 2> parts = {
      define(symbol + ".description", llvm::ConstantDataArray::getString(context, description, /*AddNull=*/false)),
      define(symbol + ".kernels", llvm::ConstantArray::get(table_type, functions))};
  define(symbol, llvm::ConstantStruct::getAnon(parts));

  llvm::SmallVector<char, 0> object;
  llvm::raw_svector_ostream stream(object);
  llvm::legacy::PassManager passes;
  ir::ensure(!machine->addPassesToEmitFile(passes, stream, nullptr, llvm::CodeGenFileType::ObjectFile),
             "LLVM cannot emit an object");
  passes.run(module);
  return {object.begin(), object.end()};
}

}  // namespace hagane::codegen::cpu
