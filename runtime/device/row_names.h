// Says whose token each row of a tensor holds, so that a trace can give every token's part of an
// access its own digest. A token's digests are then the same in any batch that gives it the same
// bits.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "kernels/launch.h"
#include "runtime/device/token.h"

namespace racecheck::runtime {

class RowNames {
 public:
  struct Part {
    kernels::Matrix region;
    std::optional<Token> token;
  };

  // The tokens share the contiguous tensor equally. It replaces any names that it overlaps.
  void Set(const kernels::Matrix& tensor, std::span<const Token> tokens);
  // The names that a launch needs, as they stand now: a temporary's address is soon used again.
  std::shared_ptr<const RowNames> For(const kernels::Declaration& declaration) const;
  // The whole region, with no token, unless each of its rows lies within one token's.
  std::vector<Part> Split(const kernels::Matrix& region) const;

 private:
  struct Tensor {
    int64_t size_bytes = 0;
    std::shared_ptr<const std::vector<Token>> tokens;
  };
  using Tensors = std::map<const std::byte*, Tensor>;

  Tensors::const_iterator Find(const std::byte* address) const;

  Tensors tensors_;
};

}  // namespace racecheck::runtime
