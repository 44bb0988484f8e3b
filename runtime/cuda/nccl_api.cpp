#include "runtime/cuda/nccl_api.h"

#include "ir/diagnostics.h"

namespace hagane::runtime::cuda::nccl {
namespace {

Api load() {
  const Library library("NCCL", "HAGANE_NCCL", {"libnccl.so.2"});
  Api api;
#define HAGANE_BIND(member, symbol, parameters) library.bind(api.member.unchecked, #symbol);
  HAGANE_NCCL_FUNCTIONS(HAGANE_BIND)
#undef HAGANE_BIND
  library.bind(api.error_text, "ncclGetErrorString");
  return api;
}

}  // namespace

const Api& api() {
  static const Api& loaded = *new Api(load());
  return loaded;
}

void report_error(const char* function, Result result) {
  ir::fail({.op = "cuda"}, "{} failed: {}", function, api().error_text(result));
}

}  // namespace hagane::runtime::cuda::nccl
