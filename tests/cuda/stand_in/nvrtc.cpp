// NOLINTBEGIN(readability-identifier-naming): the names are NVIDIA's
#include <cstring>
#include <string_view>

#include "tests/cuda/stand_in/failure.h"
#include "tests/cuda/stand_in/module.h"

namespace stand_in {
namespace {

enum Result { kSuccess = 0, kInvalidOption = 5, kCompilation = 6 };

struct Program {
  std::string source;
  std::string log = {};
  std::string cubin = {};
};

constexpr std::string_view kPtx = "// The stand-in for NVRTC makes no PTX.\n";

Result give_size(std::string_view text, size_t* size) {
  *size = text.size() + 1;
  return kSuccess;
}

Result give(std::string_view text, char* to) {
  to[text.copy(to, text.size())] = '\0';
  return kSuccess;
}

}  // namespace

STAND_IN_EXPORT int nvrtcVersion(int* major, int* minor) {
  *major = 12;
  *minor = 99;
  return kSuccess;
}

STAND_IN_EXPORT const char* nvrtcGetErrorString(int result) {
  return result == kCompilation ? "NVRTC_ERROR_COMPILATION" : "NVRTC_ERROR_INVALID_OPTION";
}

STAND_IN_EXPORT int nvrtcCreateProgram(Program** program, const char* source, const char* /*name*/, int /*headers*/,
                                       const char* const* /*texts*/, const char* const* /*names*/) {
  *program = new Program{source};
  return kSuccess;
}

STAND_IN_EXPORT int nvrtcDestroyProgram(Program** program) {
  delete std::exchange(*program, nullptr);
  return kSuccess;
}

STAND_IN_EXPORT int nvrtcCompileProgram(Program* program, int count, const char* const* options) {
  int architecture = 0;
  bool contracts = true;
  for (const std::string_view option : std::span(options, count)) {
    if (const size_t at = option.find("=sm_"); at != std::string_view::npos)
      architecture = std::stoi(std::string(option.substr(at + 4)));
    if (option.ends_with("-fmad=false")) contracts = false;
  }
  if (architecture == 0 || contracts) {
    program->log = "the stand-in needs a real architecture, and --fmad=false";
    return kInvalidOption;
  }
  try {
    program->cubin = compile(program->source, architecture);
    return kSuccess;
  } catch (const std::exception& error) {
    program->log = error.what();
    return kCompilation;
  }
}

STAND_IN_EXPORT int nvrtcGetProgramLogSize(Program* program, size_t* size) { return give_size(program->log, size); }
STAND_IN_EXPORT int nvrtcGetProgramLog(Program* program, char* log) { return give(program->log, log); }
STAND_IN_EXPORT int nvrtcGetCUBINSize(Program* program, size_t* size) { return give_size(program->cubin, size); }
STAND_IN_EXPORT int nvrtcGetCUBIN(Program* program, char* cubin) { return give(program->cubin, cubin); }
STAND_IN_EXPORT int nvrtcGetPTXSize(Program* /*program*/, size_t* size) { return give_size(kPtx, size); }
STAND_IN_EXPORT int nvrtcGetPTX(Program* /*program*/, char* ptx) { return give(kPtx, ptx); }

}  // namespace stand_in
// NOLINTEND(readability-identifier-naming)
