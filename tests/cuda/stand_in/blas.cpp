// cuBLASLt's matmul, as three loops. Its matrices are column-major.
// NOLINTBEGIN(readability-identifier-naming): the names are NVIDIA's
#include <cstdio>
#include <cstring>

#include "tests/cuda/stand_in/floats.h"
#include "tests/cuda/stand_in/machine.h"

namespace stand_in {
namespace {

enum Result { kSuccess = 0, kInvalidValue = 7, kNotSupported = 15 };
enum Data { kF32 = 0, kF64 = 1, kF16 = 2, kBf16 = 14 };
enum Compute { kCompute32 = 68, kCompute64 = 70, kComputeTf32 = 77 };
enum Epilogue { kPlain = 1, kBias = 4 };

struct Operation {
  Compute compute;
  Data scale;
  int32_t transpose_a = 0;
  int32_t transpose_b = 0;
  uint32_t epilogue = kPlain;
  Address bias = 0;
};

struct Layout {
  Data type;
  int64_t rows;
  int64_t columns;
  int64_t leading;
  int32_t batches = 1;
  int64_t batch_stride = 0;

  int element_bytes() const { return type == kF64 ? 8 : type == kF32 ? 4 : 2; }
  int64_t bytes() const {
    if (rows == 0 || columns == 0) return 0;
    return ((batches - 1) * batch_stride + (columns - 1) * leading + rows) * element_bytes();
  }
};

/// An algorithm counts on all that its preference allowed, and so is one.
struct Preference {
  uint64_t workspace_bytes = 0;
  uint32_t reduction_schemes = 7;
  uint32_t alignments[4] = {256, 256, 256, 256};
};

struct Candidate {
  Preference algorithm;
  std::byte rest_of_algorithm[64 - sizeof(Preference)];
  size_t workspace_bytes;
  int state;
  float waves;
  int reserved[4];
};

class Matrix {
 public:
  Matrix(const Memory& memory, Address address, const Layout& layout, bool transposed = false)
      : data_(layout.bytes() > 0 ? memory.reach(address, layout.bytes()) : nullptr),
        layout_(layout),
        transposed_(transposed) {}

  double get(int64_t batch, int64_t row, int64_t column) const {
    const int64_t at = index(batch, row, column);
    switch (layout_.type) {
      case kF32: return as<float>()[at];
      case kF64: return as<double>()[at];
      case kF16: return from_f16(as<uint16_t>()[at]);
      default: return from_bf16(as<uint16_t>()[at]);
    }
  }

  void set(int64_t batch, int64_t row, int64_t column, double value) const {
    const int64_t at = index(batch, row, column);
    switch (layout_.type) {
      case kF32: as<float>()[at] = value; break;
      case kF64: as<double>()[at] = value; break;
      case kF16: as<uint16_t>()[at] = to_f16(value); break;
      default: as<uint16_t>()[at] = to_bf16(value);
    }
  }

 private:
  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(data_);
  }
  int64_t index(int64_t batch, int64_t row, int64_t column) const {
    if (transposed_) std::swap(row, column);
    return batch * layout_.batch_stride + column * layout_.leading + row;
  }

  std::byte* data_;
  Layout layout_;
  bool transposed_;
};

/// D = alpha op(A) op(B) + beta C + bias
struct Matmul {
  Operation operation;
  std::array<Layout, 4> layouts;
  std::array<Address, 4> addresses = {};
  double alpha = 1;
  double beta = 0;

  int64_t depth() const { return operation.transpose_a != 0 ? layouts[0].rows : layouts[0].columns; }

  Result check() const {
    const auto& [a, b, c, d] = layouts;
    const auto has_shape = [&](const Layout& x, bool transposed, int64_t rows, int64_t columns) {
      if (transposed) std::swap(rows, columns);
      return x.rows == rows && x.columns == columns && x.leading >= std::max<int64_t>(rows, 1) &&
             x.batches == d.batches;
    };
    if (!has_shape(a, operation.transpose_a != 0, d.rows, depth()) ||
        !has_shape(b, operation.transpose_b != 0, depth(), d.columns) || !has_shape(c, false, d.rows, d.columns) ||
        !has_shape(d, false, d.rows, d.columns) || d.batches < 1)
      return kInvalidValue;
    const bool is_double = a.type == kF64;
    const bool types_fit =
        a.type == b.type && c.type == d.type && (d.type == a.type || (d.type == kF32 && !is_double)) &&
        is_double == (operation.compute == kCompute64) && operation.scale == (is_double ? kF64 : kF32);
    return types_fit && (operation.epilogue == kPlain || operation.epilogue == kBias) ? kSuccess : kNotSupported;
  }

  void run(const Memory& memory) const {
    const Layout& shape = layouts[3];
    const Matrix a(memory, addresses[0], layouts[0], operation.transpose_a != 0);
    const Matrix b(memory, addresses[1], layouts[1], operation.transpose_b != 0);
    const Matrix c(memory, addresses[2], beta != 0 ? layouts[2] : Layout{});
    const Matrix d(memory, addresses[3], shape);
    const bool has_bias = operation.epilogue == kBias;
    const Matrix bias(memory, operation.bias, {shape.type, shape.rows, has_bias ? 1 : 0, shape.rows});
    const auto factor = [&](double x) { return operation.compute == kComputeTf32 ? to_tf32(x) : x; };
    for (int64_t batch = 0; batch < shape.batches; ++batch) {
      for (int64_t column = 0; column < shape.columns; ++column) {
        for (int64_t row = 0; row < shape.rows; ++row) {
          double sum = 0;
          for (int64_t k = 0; k < depth(); ++k) sum += factor(a.get(batch, row, k)) * factor(b.get(batch, k, column));
          sum *= alpha;
          if (beta != 0) sum += beta * c.get(batch, row, column);
          d.set(batch, row, column, has_bias ? sum + bias.get(0, row, 0) : sum);
        }
      }
    }
  }
};

template <class T>
Result set(T& field, const void* value, size_t bytes) {
  if (bytes != sizeof field) return kInvalidValue;
  std::memcpy(&field, value, bytes);
  return kSuccess;
}

template <class T>
Result create(T** handle, T object) {
  *handle = new T(object);
  return kSuccess;
}

template <class T>
Result destroy(T* handle) {
  delete handle;
  return kSuccess;
}

/// cuBLASLt's codes say little, so the reason is printed.
Result call_driver(const std::function<void(Machine&)>& body) {
  if (call(body) == 0) return kSuccess;
  call([](Machine& machine) { std::fprintf(stderr, "cuBLASLt: %s\n", machine.caller().last_failure->what()); });
  return kInvalidValue;
}

}  // namespace

STAND_IN_EXPORT int cublasLtCreate(Device** handle) {
  return call_driver([&](Machine& machine) {
    machine.forbid_capture();
    *handle = &machine.current_device();
  });
}

STAND_IN_EXPORT int cublasLtMatmulDescCreate(Operation** operation, Compute compute, Data scale) {
  return create(operation, {compute, scale});
}

STAND_IN_EXPORT int cublasLtMatrixLayoutCreate(Layout** layout, Data type, int64_t rows, int64_t columns,
                                               int64_t leading) {
  return create(layout, {type, rows, columns, leading});
}

STAND_IN_EXPORT int cublasLtMatmulPreferenceCreate(Preference** preference) { return create(preference, {}); }
STAND_IN_EXPORT int cublasLtMatmulDescDestroy(Operation* operation) { return destroy(operation); }
STAND_IN_EXPORT int cublasLtMatrixLayoutDestroy(Layout* layout) { return destroy(layout); }
STAND_IN_EXPORT int cublasLtMatmulPreferenceDestroy(Preference* preference) { return destroy(preference); }

STAND_IN_EXPORT int cublasLtMatmulDescSetAttribute(Operation* operation, int attribute, const void* value,
                                                   size_t bytes) {
  switch (attribute) {
    case 3: return set(operation->transpose_a, value, bytes);
    case 4: return set(operation->transpose_b, value, bytes);
    case 7: return set(operation->epilogue, value, bytes);
    case 8: return set(operation->bias, value, bytes);
    default: return kNotSupported;
  }
}

STAND_IN_EXPORT int cublasLtMatrixLayoutSetAttribute(Layout* layout, int attribute, const void* value, size_t bytes) {
  switch (attribute) {
    case 5: return set(layout->batches, value, bytes);
    case 6: return set(layout->batch_stride, value, bytes);
    default: return kNotSupported;
  }
}

STAND_IN_EXPORT int cublasLtMatmulPreferenceSetAttribute(Preference* preference, int attribute, const void* value,
                                                         size_t bytes) {
  if (attribute == 1) return set(preference->workspace_bytes, value, bytes);
  if (attribute == 3) return set(preference->reduction_schemes, value, bytes);
  return attribute >= 5 && attribute <= 8 ? set(preference->alignments[attribute - 5], value, bytes) : kNotSupported;
}

STAND_IN_EXPORT int cublasLtMatmulAlgoGetHeuristic(Device* /*handle*/, const Operation* operation, const Layout* a,
                                                   const Layout* b, const Layout* c, const Layout* d,
                                                   const Preference* preference, int wanted, Candidate* candidates,
                                                   int* found) {
  *found = 0;
  const Result result = wanted > 0 ? Matmul{*operation, {*a, *b, *c, *d}}.check() : kInvalidValue;
  if (result == kSuccess) candidates[(*found)++] = {*preference, {}, preference->workspace_bytes};
  return result;
}

STAND_IN_EXPORT int cublasLtMatmul(Device* handle, const Operation* operation, const void* alpha, Address a,
                                   const Layout* a_layout, Address b, const Layout* b_layout, const void* beta,
                                   Address c, const Layout* c_layout, Address d, const Layout* d_layout,
                                   const Preference* algorithm, Address workspace, size_t workspace_bytes,
                                   void* stream) {
  const auto scalar = [&](const void* x) -> double {
    return operation->scale == kF64 ? *static_cast<const double*>(x) : *static_cast<const float*>(x);
  };
  const Matmul matmul = {
      *operation, {*a_layout, *b_layout, *c_layout, *d_layout}, {a, b, c, d}, scalar(alpha), scalar(beta)};
  if (const Result result = matmul.check(); result != kSuccess) return result;
  return call_driver([&](Machine& machine) {
    require(handle == &machine.current_device(), Status::InvalidHandle, "the handle is another device's");
    require(algorithm != nullptr, Status::InvalidValue, "the stand-in needs an algorithm");
    for (int i = 0; i < 4; ++i) {
      require(matmul.addresses[i] % algorithm->alignments[i] == 0, Status::MisalignedAddress,
              "a matrix is less aligned than the algorithm was promised");
    }
    require(workspace % 256 == 0 && workspace_bytes >= algorithm->workspace_bytes, Status::InvalidValue,
            "the workspace is misaligned or too small");
    machine.stream(stream)->enqueue([=, &memory = machine.memory] {
      if (workspace_bytes > 0)
        std::memset(memory.reach(workspace, workspace_bytes), kPoison, std::min<size_t>(workspace_bytes, 1 << 16));
      matmul.run(memory);
    });
  });
}

}  // namespace stand_in
// NOLINTEND(readability-identifier-naming)
