// Stands in for a program's host function or stream callback, and brackets its runs in the log.
#pragma once

#include <atomic>
#include <cstdint>

#include "capture/api/work.h"
#include "capture/host/probe.h"

namespace racecheck::api {

// It is never freed, since a graph may run it any number of times.
class HostThunk {
 public:
  // Each gives work whose function and data are a thunk's, to pass to the runtime in their place. A
  // call that another has made has its thunk already.
  static HostWork Around(const probe::Call& call, HostFunction function, void* data) {
    if (function == nullptr || !call.outermost()) return {.function = function, .data = data};
    auto* thunk = new HostThunk(reinterpret_cast<void*>(function), data);
    return {thunk->Record(), RunFunction, nullptr, thunk};
  }
  static HostWork Around(const probe::Call& call, StreamCallback callback, void* data,
                         Handle stream) {
    if (callback == nullptr || !call.outermost()) return {{}, nullptr, callback, data, stream};
    auto* thunk = new HostThunk(reinterpret_cast<void*>(callback), data);
    return {thunk->Record(), nullptr, RunCallback, thunk, stream};
  }

  // For a program that reads a node's parameters back.
  static void Remove(HostFunction& function, void*& data) {
    if (function != RunFunction) return;
    const HostThunk& thunk = *static_cast<HostThunk*>(data);
    function = reinterpret_cast<HostFunction>(thunk.function_);
    data = thunk.data_;
  }

 private:
  HostThunk(void* function, void* data) : function_(function), data_(data) {}

  log::HostFunction Record() const { return {.id = id_, .function = probe::Word(function_)}; }

  static void RunFunction(void* pointer) {
    const HostThunk& thunk = *static_cast<HostThunk*>(pointer);
    const probe::HostFunctionScope scope(thunk.id_);
    reinterpret_cast<HostFunction>(thunk.function_)(thunk.data_);
  }

  static void RunCallback(void* stream, int status, void* pointer) {
    const HostThunk& thunk = *static_cast<HostThunk*>(pointer);
    const probe::HostFunctionScope scope(thunk.id_);
    reinterpret_cast<StreamCallback>(thunk.function_)(stream, status, thunk.data_);
  }

  // A list of them all, so that the program's leak checker finds each still in use.
  static inline constinit std::atomic<HostThunk*> last_{nullptr};

  void* function_;
  void* data_;
  std::uint64_t id_ = probe::NewId();
  [[maybe_unused]] HostThunk* previous_ = last_.exchange(this);
};

}  // namespace racecheck::api
