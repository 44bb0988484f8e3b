#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace hagane::codegen {

/// Values that a schedule is to have in place of the heuristic's, by the name of the decision.
using Choices = std::map<std::string, int64_t, std::less<>>;

/// A decision that a heuristic made, with what else it could have been.
struct Decision {
  std::string name;
  int64_t value;
  std::vector<int64_t> others;
};

/// Every decision of a heuristic goes through here, so that the space that can be searched is never written twice.
/// A choice that is not among the options is ignored: any Choices give a right schedule, even another release's.
class Decider {
 public:
  explicit Decider(Choices choices = {}) : choices_(std::move(choices)) {}

  int64_t decide(std::string_view name, int64_t preferred, std::vector<int64_t> options);

  /// Those made so far, in order. Later ones may depend on earlier ones.
  const std::vector<Decision>& decisions() const { return decisions_; }

  /// If it is set, lowering appends each schedule to it, in words.
  std::string* notes = nullptr;

 private:
  Choices choices_;
  std::vector<Decision> decisions_;
};

}  // namespace hagane::codegen
