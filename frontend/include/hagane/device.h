#pragma once

#include <hagane/dtype.h>

#include <concepts>
#include <optional>
#include <string>
#include <string_view>

namespace hagane {

/// Where a tensor's memory is.
struct Device {
  enum class Type : uint8_t { CPU, CUDA };

  constexpr Device(Type type = Type::CPU, int index = 0) : type(type), index(type == Type::CPU ? 0 : index) {}
  /// "cpu", "cuda:1", or "cuda", which is the first GPU.
  template <std::convertible_to<std::string_view> Name>
  Device(const Name& name) : Device(parse(name)) {}

  constexpr bool is_cpu() const { return type == Type::CPU; }
  constexpr bool is_cuda() const { return type == Type::CUDA; }
  bool operator==(const Device&) const = default;

  Type type;
  int index;

 private:
  static Device parse(std::string_view name);
};

/// "cpu" or "cuda:0"
std::string to_string(Device device);

/// What a new tensor is to be: a dtype, a device, or both, as in `zeros({2, 3}, {DType::Int64, "cuda"})`. Without a
/// dtype the op chooses, and without a device it is on the CPU.
struct TensorOptions {
  TensorOptions() = default;
  TensorOptions(std::nullopt_t /*none*/) {}
  TensorOptions(DType dtype) : dtype(dtype) {}
  TensorOptions(std::optional<DType> dtype) : dtype(dtype) {}
  template <std::convertible_to<Device> Where>
  TensorOptions(const Where& device) : device(Device(device)) {}
  TensorOptions(DType dtype, Device device) : dtype(dtype), device(device) {}

  std::optional<DType> dtype;
  std::optional<Device> device;
};

}  // namespace hagane
