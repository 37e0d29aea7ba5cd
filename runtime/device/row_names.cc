#include "runtime/device/row_names.h"

#include <iterator>

namespace racecheck::runtime {

RowNames::Tensors::const_iterator RowNames::Find(const std::byte* address) const {
  const auto later = tensors_.upper_bound(address);
  if (later == tensors_.begin()) return tensors_.end();
  const auto found = std::prev(later);
  return address < found->first + found->second.size_bytes ? found : tensors_.end();
}

void RowNames::Set(const kernels::Matrix& tensor, std::span<const Token> tokens) {
  if (tensor.empty()) return;
  const std::byte* const begin = tensor.Row<std::byte>(0);
  const int64_t size_bytes = tensor.rows * tensor.row_bytes();
  if (const auto holder = Find(begin); holder != tensors_.end()) tensors_.erase(holder);
  tensors_.erase(tensors_.lower_bound(begin), tensors_.lower_bound(begin + size_bytes));
  if (tokens.empty() || size_bytes % std::ssize(tokens) != 0) return;
  tensors_[begin] = {size_bytes,
                     std::make_shared<std::vector<Token>>(tokens.begin(), tokens.end())};
}

std::shared_ptr<const RowNames> RowNames::For(const kernels::Declaration& declaration) const {
  const auto names = std::make_shared<RowNames>();
  for (const kernels::Phase& phase : declaration.phases) {
    for (const kernels::Access& access : phase.accesses) {
      const auto found = Find(access.region.Row<std::byte>(0));
      if (found != tensors_.end()) names->tensors_.insert(*found);
    }
  }
  return names;
}

std::vector<RowNames::Part> RowNames::Split(const kernels::Matrix& region) const {
  const auto found = region.empty() ? tensors_.end() : Find(region.Row<std::byte>(0));
  if (found == tensors_.end()) return {{region}};
  const std::vector<Token>& tokens = *found->second.tokens;
  const int64_t token_bytes = found->second.size_bytes / std::ssize(tokens);
  std::vector<Part> parts;
  for (int64_t row = 0, previous = -1; row < region.rows; ++row) {
    const int64_t offset = region.Row<std::byte>(row) - found->first;
    const int64_t index = offset / token_bytes;
    if (index >= std::ssize(tokens) || (offset + region.row_bytes() - 1) / token_bytes != index) {
      return {{region}};
    }
    if (index != previous) parts.push_back({region.Rows(row, 0), tokens[index]});
    ++parts.back().region.rows;
    previous = index;
  }
  return parts;
}

}  // namespace racecheck::runtime
