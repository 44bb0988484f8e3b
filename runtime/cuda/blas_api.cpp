#include "runtime/cuda/blas_api.h"

#include "ir/diagnostics.h"

namespace hagane::runtime::cuda::lt {
namespace {

Api load() {
  const Library library("cuBLASLt", "HAGANE_CUBLASLT", {"libcublasLt.so.13", "libcublasLt.so.12"});
  Api api;
#define HAGANE_BIND(member, symbol, parameters) library.bind(api.member.unchecked, #symbol);
  HAGANE_CUBLASLT_FUNCTIONS(HAGANE_BIND)
#undef HAGANE_BIND
  api.path = library.path();
  return api;
}

std::string_view describe(Result status) {
  switch (status) {
    case 1: return "the library is not initialised";
    case 3: return "out of memory";
    case 7: return "invalid value";
    case 8: return "the device lacks a feature";
    case 13: return "a launch failed";
    case 15: return "not supported";
    default: return "internal error";
  }
}

}  // namespace

const Api& api() {
  static const Api& loaded = *new Api(load());
  return loaded;
}

bool is_available() {
  static const bool available = [] {
    try {
      api();
      return true;
    } catch (const Error&) {
      return false;
    }
  }();
  return available;
}

void report_error(const char* function, Result status) {
  ir::fail({.op = "cuda"}, "{} failed: {} (status {})", function, describe(status), status);
}

}  // namespace hagane::runtime::cuda::lt
