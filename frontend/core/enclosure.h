#pragma once

// The branches of a `cond`, the body of a `vmap` and the like are recorded by calling the user's code on values that
// do not exist yet, with or without a trace around it. Such code has to be pure: it can read no value, and write only
// to tensors that it has made. Its nodes and tape nodes carry the number of their region, and whatever else they refer
// to is captured.

#include "frontend/core/context.h"
#include "frontend/core/storage.h"

namespace hagane::detail {

class Enclosure {
 public:
  /// `name` ends the sentence "... inside ". A backward pass opens the region of its forward pass again.
  explicit Enclosure(std::string_view name, uint64_t region = unique_number());
  /// Tensors that were made inside and are still alive have no value from now on.
  ~Enclosure();
  Enclosure(const Enclosure&) = delete;
  Enclosure& operator=(const Enclosure&) = delete;

  void adopt(const std::shared_ptr<Storage>& storage);

  const std::string_view name;
  const uint64_t id = unique_number();
  const uint64_t region;
  /// Code that runs several times would get the same random numbers each time.
  bool allows_random;

 private:
  ScopedValue<Enclosure*> current_;
  ScopedValue<uint64_t> region_;
  std::vector<std::weak_ptr<Storage>> storages_;
};

/// While it lives, what is made belongs to no enclosure.
struct OutsideEnclosures {
  ScopedValue<Enclosure*> enclosure{context().enclosure, nullptr};
  ScopedValue<uint64_t> region{context().region, 0};
};

/// That of this thread, or 0.
inline uint64_t enclosure_id() { return context().enclosure != nullptr ? context().enclosure->id : 0; }

/// Inside an enclosure, throws an Error that says that `action` cannot happen there.
void require_no_enclosure(std::string_view action);
/// Likewise, unless this thread's enclosure has that id.
void require_made_here(uint64_t maker, std::string_view action);

}  // namespace hagane::detail
