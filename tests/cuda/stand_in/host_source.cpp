#include "tests/cuda/stand_in/host_source.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>

#include "tests/cuda/stand_in/failure.h"

namespace stand_in {
namespace {

constexpr std::string_view kBuiltIns = R"(
#define __global__ __attribute__((visibility("default")))
#define __device__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ __attribute__((visibility("default")))
#define __align__(bytes)
#define _Pragma(text)
#define PURE __attribute__((const))
#define UNWATCHED __attribute__((no_sanitize("thread"))) inline

namespace ptx {
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
struct Index { u32 x; };

extern "C" {
PURE Index stand_in_thread(), stand_in_block(), stand_in_threads(), stand_in_blocks();
PURE u32 stand_in_shared_address(const void*);
void stand_in_barrier(int line);
u32 stand_in_shuffle(u32 mask, u32 value, int lane);
bool stand_in_atomic(void*, int bytes);
void stand_in_misaligned(const volatile void*, int bytes);
void stand_in_copy(u32 to, const void* from, int bytes, int read);
void stand_in_commit();
void stand_in_await_earlier_kernels();
void stand_in_await(int left);
void stand_in_load_matrices(u32 row, int count, bool transposed, u32* registers);
void stand_in_multiply(int factors, const u32* ab, float* c);
PURE float stand_in_from_f16(u16), stand_in_exp2(float), stand_in_extreme(float, float, bool greater);
PURE u16 stand_in_to_f16(float), stand_in_to_bf16(float);
PURE u32 stand_in_to_tf32(float);
}

struct Parameter {
  u64 bits;
  template <class T> operator T() const { T whole; __builtin_memcpy(&whole, this, sizeof(T)); return whole; }
};

// An access that is wider than an element goes through one of these.
template <class To, class From>
To aligned_cast(From* from) {
  constexpr int bytes = alignof(decltype(*To()));
  if (u64(from) % bytes != 0) stand_in_misaligned(from, bytes);
  return (To)from;
}

inline void cvt_f32_f16(float& y, u16 x) { y = stand_in_from_f16(x); }
inline void cvt_rn_f16_f32(u16& y, float x) { y = stand_in_to_f16(x); }
inline void cvt_rn_bf16_f32(u16& y, float x) { y = stand_in_to_bf16(x); }
template <class R> void cvt_rn_f16x2_f32(R& y, float a, float b) { y = stand_in_to_f16(a) << 16 | stand_in_to_f16(b); }
template <class R> void cvt_rn_bf16x2_f32(R& y, float a, float b) {
  y = stand_in_to_bf16(a) << 16 | stand_in_to_bf16(b);
}
inline void cvt_rna_tf32_f32(u32& y, float x) { y = stand_in_to_tf32(x); }
inline void ex2_approx_ftz_f32(float& y, float x) { y = stand_in_exp2(x); }
inline void max_NaN_f32(float& y, float a, float b) { y = stand_in_extreme(a, b, true); }
inline void min_NaN_f32(float& y, float a, float b) { y = stand_in_extreme(a, b, false); }
constexpr auto cp_async_ca_shared_global = stand_in_copy, cp_async_cg_shared_global = stand_in_copy;
constexpr auto cp_async_commit_group = stand_in_commit;
constexpr auto cp_async_wait_group = stand_in_await;
constexpr auto griddepcontrol_wait = stand_in_await_earlier_kernels;
inline void griddepcontrol_launch_dependents() {}

#define MATRIX_LOADS(suffix, transposed) \
  template <class R> void ldmatrix_sync_aligned_m8n8_x1##suffix(R& a, u32 row) { \
    u32 m[1]; stand_in_load_matrices(row, 1, transposed, m); a = m[0]; } \
  template <class R> void ldmatrix_sync_aligned_m8n8_x2##suffix(R& a, R& b, u32 row) { \
    u32 m[2]; stand_in_load_matrices(row, 2, transposed, m); a = m[0], b = m[1]; } \
  template <class R> void ldmatrix_sync_aligned_m8n8_x4##suffix(R& a, R& b, R& c, R& d, u32 row) { \
    u32 m[4]; stand_in_load_matrices(row, 4, transposed, m); a = m[0], b = m[1], c = m[2], d = m[3]; }
MATRIX_LOADS(_shared_b16, false)
MATRIX_LOADS(_trans_shared_b16, true)

template <int Factors>
UNWATCHED void mma(float& d0, float& d1, float& d2, float& d3, u32 a0, u32 a1, u32 a2, u32 a3, u32 b0, u32 b1,
                   float c0, float c1, float c2, float c3) {
  const u32 ab[] = {a0, a1, a2, a3, b0, b1};
  float c[] = {c0, c1, c2, c3};
  stand_in_multiply(Factors, ab, c);
  d0 = c[0], d1 = c[1], d2 = c[2], d3 = c[3];
}
#define mma_sync_aligned_m16n8k16_row_col_f32_f16_f16_f32 mma<0>
#define mma_sync_aligned_m16n8k16_row_col_f32_bf16_bf16_f32 mma<1>
#define mma_sync_aligned_m16n8k8_row_col_f32_tf32_tf32_f32 mma<2>
}  // namespace ptx

#define reinterpret_cast ptx::aligned_cast
#define threadIdx ptx::stand_in_thread()
#define blockIdx ptx::stand_in_block()
#define blockDim ptx::stand_in_threads()
#define gridDim ptx::stand_in_blocks()
#define __syncthreads() ptx::stand_in_barrier(__LINE__)
#define __shfl_sync ptx::stand_in_shuffle
#define __cvta_generic_to_shared ptx::stand_in_shared_address
#define __threadfence_system()
#define memcpy __builtin_memcpy

// Threads take turns, so an atomic operation is an ordinary one that cannot race.
#define ATOMIC(name, next, ...) \
  template <class T> UNWATCHED T name(T* place, __VA_ARGS__) { \
    const bool global = ptx::stand_in_atomic(place, sizeof(T)); const T old = *place; *place = next; return old; }
#define OPERAND(name) decltype(T()) name
template <class T> T flushed(T x, bool global) {
  if constexpr (__is_same(T, float)) return global && __builtin_fabsf(x) < __FLT_MIN__ ? x * 0 : x;
  return x;
}
ATOMIC(atomicAdd, flushed<T>(flushed(old, global) + flushed(x, global), global), OPERAND(x))
ATOMIC(atomicMax, old > x ? old : x, OPERAND(x))
ATOMIC(atomicMin, old < x ? old : x, OPERAND(x))
ATOMIC(atomicCAS, old == expected ? x : old, OPERAND(expected), OPERAND(x))

#define MATH1(name) extern "C" float name##f(float); extern "C" double name(double);
#define MATH2(name) extern "C" float name##f(float, float); extern "C" double name(double, double);
MATH1(fabs) MATH1(rint) MATH1(floor) MATH1(ceil) MATH1(trunc) MATH1(sqrt) MATH1(exp) MATH1(exp2) MATH1(expm1)
MATH1(log) MATH1(log2) MATH1(log10) MATH1(log1p) MATH1(sin) MATH1(cos) MATH1(tan) MATH1(asin) MATH1(acos) MATH1(atan)
MATH1(sinh) MATH1(cosh) MATH1(tanh) MATH1(asinh) MATH1(acosh) MATH1(atanh) MATH1(erf) MATH1(erfc) MATH1(lgamma)
MATH2(copysign) MATH2(pow) MATH2(fmod) MATH2(atan2) MATH2(hypot) MATH2(nextafter) MATH2(fmax) MATH2(fmin)
extern "C" float fmaf(float, float, float);
extern "C" double fma(double, double, double);

extern "C" char __ehdr_start[], _end[];
extern "C" __global__ const char* const stand_in_image[] = {__ehdr_start, _end};
#line 1 "kernel.cu"
)";

bool in_word(char letter) { return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '_'; }

/// The length of the comment, string, word or single letter that the text starts with.
size_t token_length(std::string_view text) {
  if (text.starts_with("//") || text.starts_with("#pragma")) return std::min(text.find('\n'), text.size());
  if (text.starts_with('"')) return std::min(text.find('"', 1), text.size() - 1) + 1;
  return std::max<size_t>(std::ranges::find_if_not(text, in_word) - text.begin(), 1);
}

/// Takes what is in the next pair of parentheses off the text.
std::string_view take_parenthesised(std::string_view& text) {
  const size_t start = text.find('(');
  int depth = 0;
  for (size_t at = start; at < text.size(); at += token_length(text.substr(at))) {
    depth += text[at] == '(' ? 1 : text[at] == ')' ? -1 : 0;
    if (depth > 0) continue;
    const std::string_view inside = text.substr(start + 1, at - start - 1);
    text.remove_prefix(at + 1);
    return inside;
  }
  fail(Status::InvalidValue, "a parenthesis is not closed");
}

/// `"cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x)` gives `ptx::cvt_f32_f16((y), (x))`.
std::string call_for_asm(std::string_view statement) {
  std::string instruction;
  while (!statement.empty() && statement[0] != ':') {
    const size_t length = token_length(statement);
    if (statement[0] == '"') instruction += statement.substr(1, length - 2);
    statement.remove_prefix(length);
  }
  require(std::ranges::count(instruction, ';') == 1, Status::InvalidValue, "an asm must hold one instruction");
  std::vector<std::string_view> operands;
  while (statement.find('(') != std::string_view::npos) operands.push_back(take_parenthesised(statement));

  const size_t name_length = instruction.find_first_of(" ;");
  std::string call = "ptx::" + instruction.substr(0, name_length) + "(";
  std::ranges::replace(call, '.', '_');
  for (size_t at = name_length, digits = 0; instruction[at] != ';'; at += 1 + std::exchange(digits, 0)) {
    if (instruction[at] == '%') {
      call += fmt::format("({})", operands.at(std::stoi(instruction.substr(at + 1), &digits)));
    } else if (std::string_view("{}[]").find(instruction[at]) == std::string_view::npos) {
      call += instruction[at];
    }
  }
  return call + ")";
}

}  // namespace

std::vector<KernelDeclaration> kernels_of(std::string_view cuda) {
  std::vector<KernelDeclaration> kernels;
  while (!cuda.empty()) {
    const std::string_view token = cuda.substr(0, token_length(cuda));
    cuda.remove_prefix(token.size());
    if (token != "__launch_bounds__") continue;
    const int max_threads = std::stoi(std::string(take_parenthesised(cuda)));
    cuda.remove_prefix(cuda.find_first_not_of(" \n"));
    const std::string name(cuda.substr(0, token_length(cuda)));
    const std::string_view list = take_parenthesised(cuda);
    const size_t table = list.find('<');
    kernels.push_back({name, max_threads, list.empty() ? 0 : static_cast<int>(std::ranges::count(list, ',')) + 1,
                       table == std::string_view::npos ? 1 : std::stoi(std::string(list.substr(table + 1)))});
  }
  return kernels;
}

std::string host_source(std::string_view cuda, int architecture) {
  std::string source = fmt::format("#define __CUDA_ARCH__ {}0{}", architecture, kBuiltIns);
  for (std::string_view rest = cuda; !rest.empty();) {
    const std::string_view token = rest.substr(0, token_length(rest));
    rest.remove_prefix(token.size());
    if (token == "asm") {
      const std::string_view statement = take_parenthesised(rest);
      source += call_for_asm(statement) + std::string(std::ranges::count(statement, '\n'), '\n');
    } else if (!token.starts_with("#pragma") && !token.starts_with("//")) {
      source += token;
    }
  }
  for (const KernelDeclaration& kernel : kernels_of(cuda)) {
    std::vector<std::string> arguments;
    for (int i = 0; i < kernel.parameters; ++i)
      arguments.push_back(fmt::format("p[{}]", i == 0 ? 0 : kernel.first_words + i - 1));
    source += fmt::format("\nextern \"C\" __global__ void enter_{0}(const ptx::Parameter* p) {{ {0}({1}); }}\n",
                          kernel.name, fmt::join(arguments, ", "));
  }
  return source;
}

}  // namespace stand_in
