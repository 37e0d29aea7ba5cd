// The three forms that an operation comes in: blocking, immediate and persistent. Each template
// here makes a Handler from a function that describes the operation.
#pragma once

#include <cstddef>
#include <vector>

#include "capture/api/mpi/hook.h"
#include "capture/api/mpi/operation.h"

namespace racecheck::mpi {

// Reads a function's arguments, up to its status or request.
using Describer = void (*)(Hook&, Operation&);

// Room for statuses, which stands in for the program's argument if that says to ignore them.
class Statuses {
 public:
  Statuses(const Abi& abi, Word& argument, int count);

  Word operator[](int index) const { return address_ + index * status_bytes_; }

 private:
  std::vector<Word> own_;
  Word address_;
  std::size_t status_bytes_;
};

// Runs a described operation within the call.
int RunBlocking(Hook& hook, Operation& operation, Word status = 0);

template <Describer kDescribe>
int Blocking(Hook& hook) {
  Operation operation(hook.library());
  kDescribe(hook, operation);
  return RunBlocking(hook, operation);
}

template <Describer kDescribe>
int BlockingWithStatus(Hook& hook) {
  Operation operation(hook.library());
  kDescribe(hook, operation);
  const Statuses status(hook.abi(), hook.Next(), 1);
  return RunBlocking(hook, operation, status[0]);
}

// Makes a request, which the program is to wait for. A persistent one it must start first.
enum class Form : std::uint8_t { kImmediate, kPersistent, kPersistentWithInfo };
int MakeRequest(Hook& hook, Describer describe, Form form);

template <Describer kDescribe, Form kForm = Form::kImmediate>
int Requested(Hook& hook) {
  return MakeRequest(hook, kDescribe, kForm);
}

}  // namespace racecheck::mpi
