#include "capture/api/mpi/forms.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "capture/api/mpi/requests.h"

namespace racecheck::mpi {

using log::Mpi;

Statuses::Statuses(const Abi& abi, Word& argument, int count) : status_bytes_(abi.status_bytes) {
  if (argument == abi.status_ignore) {
    own_.resize(std::max(count, 0) * status_bytes_ / sizeof(Word) + 1);
    argument = probe::Word(own_.data());
  }
  address_ = argument;
}

int RunBlocking(Hook& hook, Operation& operation, Word status) {
  operation.Start(hook.call());
  const int result = hook.Forward();
  operation.Complete(hook.call(), status, result == kSuccess ? 0U : Mpi::kFailed);
  DeliverAbandoned(hook.library());
  return result;
}

int MakeRequest(Hook& hook, Describer describe, Form form) {
  auto operation = std::make_shared<Operation>(hook.library());
  describe(hook, *operation);
  if (form == Form::kPersistentWithInfo) hook.Skip(1);
  const Word request = hook.Next();
  operation->Detach();
  if (form == Form::kImmediate) operation->Start(hook.call());
  const int result = hook.Forward();
  if (result == kSuccess) {
    AddRequest(hook.library(), request, std::move(operation), form != Form::kImmediate);
  } else {
    operation->Complete(hook.call(), 0, Mpi::kFailed);
  }
  return result;
}

}  // namespace racecheck::mpi
