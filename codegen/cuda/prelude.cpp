#include "codegen/cuda/prelude.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <set>
#include <vector>

namespace hagane::codegen::cuda {
namespace {

/// It may use the definitions before it.
struct Definition {
  std::string_view name;
  std::string text;
};

std::string matrix_load(std::string_view name, std::string_view modifier) {
  return fmt::format(R"(
// Thread 8 m + r of the warp names row r of matrix m.
template <int N>
INLINE vec<int, N> {0}(const void* row) {{
  const u32 a = shared_address(row);
  vec<int, N> m;
  if constexpr (N == 1) {{
    asm volatile("ldmatrix.sync.aligned.m8n8.x1{1}.shared.b16 {{%0}}, [%1];" : "=r"(m[0]) : "r"(a) : "memory");
  }} else if constexpr (N == 2) {{
    asm volatile("ldmatrix.sync.aligned.m8n8.x2{1}.shared.b16 {{%0, %1}}, [%2];"
                 : "=r"(m[0]), "=r"(m[1]) : "r"(a) : "memory");
  }} else {{
    asm volatile("ldmatrix.sync.aligned.m8n8.x4{1}.shared.b16 {{%0, %1, %2, %3}}, [%4];"
                 : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3]) : "r"(a) : "memory");
  }}
  return m;
}}
)",
                     name, modifier);
}

std::string matrix_product(std::string_view shape, std::string_view factors) {
  return fmt::format(R"(
INLINE vec<float, 4> mma_{1}(vec<int, 4> a, vec<int, 2> b, vec<float, 4> c) {{
  asm volatile("mma.sync.aligned.{0}.row.col.f32.{1}.{1}.f32 "
               "{{%0, %1, %2, %3}}, {{%4, %5, %6, %7}}, {{%8, %9}}, {{%0, %1, %2, %3}};"
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
  return c;
}}
)",
                     shape, factors);
}

std::string rounding_to(std::string_view type) {
  return fmt::format(R"(
INLINE {0} to_{0}(float x) {{
  {0} y;
  asm("cvt.rn.{0}.f32 %0, %1;" : "=h"(y.bits) : "f"(x));
  return y;
}}
)",
                     type);
}

std::string round_trip(std::string_view type) {
  return fmt::format(R"(
// The conversion of two numbers at once is the quick one.
INLINE float round_to_{0}(float x) {{
  u32 y;
  asm("cvt.rn.{0}x2.f32 %0, %1, %2;" : "=r"(y) : "f"(x), "f"(0.0f));
  return {1};
}}
)",
                     type, type == "bf16" ? "bit_cast<float>(y)" : "from_f16({u16(y >> 16)})");
}

std::string extreme(std::string_view name) {
  return fmt::format(R"(
INLINE float {0}_or_nan(float a, float b) {{
  float y;
  asm("{0}.NaN.f32 %0, %1, %2;" : "=f"(y) : "f"(a), "f"(b));
  return y;
}}
)",
                     name);
}

std::vector<Definition> types() {
  return {{"INLINE", "#define INLINE __device__ __forceinline__\n"},
          {"EACH_LANE", "#define EACH_LANE(n) _Pragma(\"unroll\") for (int l = 0; l < n; ++l)\n"},
          {"INF", "#define INF bit_cast<float>(0x7f800000)\n"},
          {"i8", "using i8 = signed char;\n"},
          {"u8", "using u8 = unsigned char;\n"},
          {"i16", "using i16 = short;\n"},
          {"u16", "using u16 = unsigned short;\n"},
          {"u32", "using u32 = unsigned;\n"},
          {"i64", "using i64 = long long;\n"},
          {"u64", "using u64 = unsigned long long;\n"},
          {"f16", "struct f16 { u16 bits; };\n"},
          {"bf16", "struct bf16 { u16 bits; };\n"},
          {"vec", R"(
template <class T, int N>
struct vec {
  T lanes[N];
  INLINE T& operator[](int l) { return lanes[l]; }
  INLINE T operator[](int l) const { return lanes[l]; }
};
)"},
          {"bit_cast", R"(
template <class To, class From>
INLINE To bit_cast(From x) {
  union { From from; To to; } both = {x};
  return both.to;
}
)"},
          {"Bits", R"(
template <int Bytes> struct alignas(Bytes < 16 ? Bytes : 16) Words { u32 words[Bytes / 4]; };
template <int Bytes> struct Bits { using Type = Words<Bytes>; };
template <> struct Bits<2> { using Type = u16; };
template <> struct Bits<4> { using Type = u32; };
)"}};
}

std::vector<Definition> arithmetic() {
  return {{"to_f16", rounding_to("f16")},
          {"to_bf16", rounding_to("bf16")},
          {"from_f16", R"(
INLINE float from_f16(f16 x) {
  float y;
  asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x.bits));
  return y;
}
)"},
          {"from_bf16", "\nINLINE float from_bf16(bf16 x) { return bit_cast<float>(u32(x.bits) << 16); }\n"},
          {"round_to_f16", round_trip("f16")},
          {"round_to_bf16", round_trip("bf16")},
          {"to_tf32", R"(
INLINE float to_tf32(float x) {
  u32 y;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(y) : "f"(x));
  return bit_cast<float>(y);
}
)"},
          {"fast_exp2", R"(
INLINE float fast_exp2(float x) {
  float y;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}
)"},
          {"max_or_nan", extreme("max")},
          {"min_or_nan", extreme("min")},
          {"maximum", "\ntemplate <class T> INLINE T maximum(T a, T b) { return a != a || a > b ? a : b; }\n"},
          {"minimum", "\ntemplate <class T> INLINE T minimum(T a, T b) { return a != a || a < b ? a : b; }\n"},
          {"magnitude", "\ntemplate <class T> INLINE T magnitude(T x) { return x < 0 ? T(0 - u64(x)) : x; }\n"},
          {"any", R"(
template <int N>
INLINE bool any(vec<bool, N> x) {
  bool found = false;
  EACH_LANE(N) found |= x[l];
  return found;
}
)"}};
}

std::vector<Definition> memory() {
  return {{"load", R"(
// Aligned lanes move as words, of which one instruction takes up to four.
template <int N, class T>
INLINE vec<T, N> load(const T* from, bool wanted = true) {
  typename Bits<N * sizeof(T)>::Type bits = {};
  if (wanted) bits = *reinterpret_cast<const decltype(bits)*>(from);
  return bit_cast<vec<T, N>>(bits);
}
)"},
          {"store", R"(
template <int N, class T>
INLINE void store(T* to, vec<T, N> x) {
  using Whole = typename Bits<N * sizeof(T)>::Type;
  *reinterpret_cast<Whole*>(to) = bit_cast<Whole>(x);
}
)"},
          {"update", R"(
// Atomically replaces what is at `place` by what `change` makes of it.
template <class Word, class T, class Change>
INLINE void update(T* place, Change change) {
  for (Word guess = 0, found;; guess = found) {
    found = atomicCAS(reinterpret_cast<Word*>(place), guess, bit_cast<Word>(T(change(bit_cast<T>(guess)))));
    if (found == guess) return;
  }
}
)"},
          {"shared_address", "\nINLINE u32 shared_address(const void* p) { return __cvta_generic_to_shared(p); }\n"},
          {"copy_async", R"(
// Starts to copy into shared memory. What is not wanted is not read, and gives zeros.
template <int Bytes>
INLINE void copy_async(void* to, const void* from, bool wanted = true) {
  if constexpr (Bytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], %2, %3;"
                 : : "r"(shared_address(to)), "l"(from), "n"(Bytes), "r"(wanted ? Bytes : 0) : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;"
                 : : "r"(shared_address(to)), "l"(from), "n"(Bytes), "r"(wanted ? Bytes : 0) : "memory");
  }
}
)"},
          {"commit_copies", R"(
INLINE void commit_copies() { asm volatile("cp.async.commit_group;" : : : "memory"); }
)"},
          {"await_copies", R"(
template <int Left>
INLINE void await_copies() { asm volatile("cp.async.wait_group %0;" : : "n"(Left) : "memory"); }
)"},
          {"Status", R"(
struct Report { volatile i64 check, value, bound; };
struct Status { u64 failed; Report* report; };
)"},
          {"fail", R"(
// The first thread to fail tells the host.
INLINE void fail(Status* status, i64 check, i64 value, i64 bound) {
  if (atomicCAS(&status->failed, 0ull, 1ull) != 0) return;
  status->report->value = value;
  status->report->bound = bound;
  __threadfence_system();
  status->report->check = check;
}
)"}};
}

std::vector<Definition> launches() {
  return {{"take_turn", R"(
// A kernel may be started early. It waits here for those before it, and lets the next one get as far.
INLINE void take_turn() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" : : : "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}
)"},
          {"Table", "\ntemplate <int Words> struct Table { i64 words[Words]; };\n"},
          {"row_of_block", R"(
// The last row whose first word is not past this block.
template <int Width, int Words>
INLINE const i64* row_of_block(const Table<Words>& table) {
  int row = 0;
  for (int left = Words / Width; left > 1; left -= left / 2)
    if (table.words[(row + left / 2) * Width] <= blockIdx.x) row += left / 2;
  return table.words + row * Width;
}
)"}};
}

std::vector<Definition> warps() {
  return {{"exchange", R"(
// The x of another thread of the warp.
template <class T>
INLINE T exchange(T x, int thread) {
  vec<u32, (sizeof(T) + 3) / 4> words = {};
  memcpy(&words, &x, sizeof(T));
  EACH_LANE((sizeof(T) + 3) / 4) words[l] = __shfl_sync(0xffffffff, words[l], thread);
  memcpy(&x, &words, sizeof(T));
  return x;
}
)"},
          {"load_matrices", matrix_load("load_matrices", "")},
          {"load_transposed", matrix_load("load_transposed", ".trans")},
          {"mma_f16", matrix_product("m16n8k16", "f16")},
          {"mma_bf16", matrix_product("m16n8k16", "bf16")},
          {"mma_tf32", matrix_product("m16n8k8", "tf32")}};
}

const std::vector<Definition>& definitions() {
  static const auto& all = *[] {
    auto* const joined = new std::vector<Definition>;  // a static's destructor may still compile
    for (const auto& group : {types(), arithmetic(), memory(), launches(), warps()})
      joined->insert(joined->end(), group.begin(), group.end());
    return joined;
  }();
  return all;
}

/// Adds the words of `code`, but for those in comments and strings.
void note_words(std::string_view code, std::set<std::string_view>& words) {
  const auto in_word = [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; };
  while (!code.empty()) {
    size_t length = std::ranges::find_if_not(code, in_word) - code.begin();
    if (length > 0) words.insert(code.substr(0, length));
    if (code.starts_with("//")) length = code.find('\n');
    if (code.starts_with('"')) length = code.find('"', 1) + 1;
    code.remove_prefix(std::clamp<size_t>(length, 1, code.size()));
  }
}

}  // namespace

std::string prelude_for(std::string_view code) {
  std::set<std::string_view> words;
  note_words(code, words);
  for (size_t known = 0; known < words.size();) {
    known = words.size();
    for (const Definition& definition : definitions()) {
      if (words.contains(definition.name)) note_words(definition.text, words);
    }
  }
  std::string prelude;
  for (const Definition& definition : definitions()) {
    if (words.contains(definition.name)) prelude += definition.text;
  }
  return prelude;
}

}  // namespace hagane::codegen::cuda
