// Writes the block of data that runtime/aot/layout.h describes. Each function gives the offset of what it has added.
#pragma once

#include <cstring>
#include <string>
#include <unordered_map>
#include <vector>

#include "ir/hash.h"
#include "ir/type.h"
#include "runtime/aot/layout.h"

namespace hagane::codegen::aot {

class Description {
 public:
  template <class Part>
  int64_t add(const Part& part) {
    return add_bytes(&part, sizeof(part));
  }
  template <class Item>
  AotList list(const std::vector<Item>& items) {
    return {add_bytes(items.data(), items.size() * sizeof(Item)), std::ssize(items)};
  }
  int64_t text(const std::string& text) { return add_bytes(text.c_str(), text.size() + 1); }
  int64_t size(const ir::Expr& size);
  AotList sizes(const ir::Shape& sizes);

  std::string finish(const AotDescription& root) && {
    std::memcpy(bytes_.data(), &root, sizeof(root));
    return std::move(bytes_);
  }

 private:
  int64_t add_bytes(const void* data, size_t count);
  int64_t atom(const ir::Atom& atom);

  std::string bytes_ = std::string(sizeof(AotDescription), '\0');
  std::unordered_map<ir::Expr, int64_t, ir::Hasher> sizes_;
};

}  // namespace hagane::codegen::aot
