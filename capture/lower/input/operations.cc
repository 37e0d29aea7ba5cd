#include "capture/lower/input/operations.h"

#include <string_view>
#include <utility>

namespace racecheck::lower {
namespace {

uint32_t OperationIdOf(const log::Record& work) {
  return work.header.type == log::Type::kLaunch ? work.As<log::Launch>().operation : 0;
}

}  // namespace

void Operations::Foresee(const log::Record& operation) {
  const auto logged = operation.As<log::Operation>();
  std::string_view tail = operation.tail;
  Operation read = {.is_built_in = logged.is_built_in != 0};
  for (const log::TensorUse& use : log::Take<log::TensorUse>(tail, logged.tensors)) {
    read.tensors.push_back({use, log::Take<log::TensorAxis>(tail, use.axes)});
  }
  if (logged.is_hashed != 0) read.values = tail;
  ended_[logged.id] = std::make_shared<const Operation>(std::move(read));
}

bool Operations::IsDecided(const log::Record& work) const {
  const uint32_t id = OperationIdOf(work);
  return id == 0 || ended_.contains(id);
}

std::shared_ptr<const Operation> Operations::Of(const log::Record& work) const {
  const uint32_t id = OperationIdOf(work);
  const auto found = ended_.find(id);
  return id == 0 || found == ended_.end() ? nullptr : found->second;
}

}  // namespace racecheck::lower
