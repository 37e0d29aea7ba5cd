// A made-up launch, for looking at a kernel without running its program. Each pointer has an
// allocation of its own, whose contents are unknown.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "capture/footprint/example/members.h"
#include "capture/footprint/rules/expression.h"
#include "capture/image/kernel.h"
#include "ptx/infer/footprint.h"

namespace racecheck::footprint {

// A value that the user chose, as in arg3=100, arg2[8:12]=0.5 or arg1=null.
struct Setting {
  static absl::StatusOr<Setting> Parse(std::string_view text);

  Field field;
  std::string value;
};

class Example : public Memory {
 public:
  static constexpr int64_t kUsualInteger = 256;

  struct Value {
    Member member;
    std::string name;  // As in a rule.
    std::string text;  // Empty for a pointer that is not null.
    uint64_t address = 0;
  };

  // `symbols` must outlive this object.
  Example(const std::vector<Member>& members, const image::Symbols& symbols);

  absl::Status Set(const Setting& setting);

  const std::vector<Value>& values() const { return values_; }
  std::vector<std::string_view> arguments() const { return {arguments_.begin(), arguments_.end()}; }

  std::optional<Allocation> AllocationAt(uint64_t address) const override;
  std::optional<Allocation> Variable(std::string_view name) const override;
  std::optional<TensorMap> FindTensorMap(std::string_view descriptor) const override;

 private:
  absl::Status Assign(Value& value, const std::string& text);

  const image::Symbols& symbols_;
  std::vector<Value> values_;
  std::vector<std::string> arguments_;
  // Variables are placed when first asked for: a module may have thousands.
  mutable std::map<std::string, Allocation, std::less<>> variables_;
};

}  // namespace racecheck::footprint
