#include "frontend/core/enclosure.h"

#include "frontend/dispatch.h"

namespace hagane::detail {

Enclosure::Enclosure(std::string_view name, uint64_t region)
    : name(name),
      region(region),
      allows_random(context().enclosure == nullptr || context().enclosure->allows_random),
      current_(context().enclosure, this),
      region_(context().region, region) {}

Enclosure::~Enclosure() {
  std::shared_ptr<Failure> failure;
  for (const std::weak_ptr<Storage>& made : storages_) {
    const std::shared_ptr<Storage> storage = made.lock();
    if (!storage) continue;
    if (!failure)
      failure =
          std::make_shared<Failure>(Failure{fmt::format("a tensor that was made inside {} is used outside", name)});
    storage->failure = failure;
    storage->value = {};
    storage->is_traced = false;
    storage->enclosure = 0;
  }
}

void Enclosure::adopt(const std::shared_ptr<Storage>& storage) {
  storage->enclosure = id;
  storages_.push_back(storage);
}

void require_no_enclosure(std::string_view action) {
  if (const Enclosure* enclosure = context().enclosure)
    fail("{}, which is not possible inside {}", action, enclosure->name);
}

void require_made_here(uint64_t maker, std::string_view action) {
  if (maker != enclosure_id()) require_no_enclosure(action);
}

}  // namespace hagane::detail
