#include "capture/api/mpi/hook.h"

#include <atomic>
#include <tuple>

#include "capture/host/interposers.h"
#include "capture/log/mpi_records.h"

namespace racecheck::mpi {
namespace {

// What a call returns when the program has no such function, and has only found our export.
constexpr int kMissing = 1;

int Invoke(void* function, const Arguments& arguments) {
  const auto invoke = [&](auto... words) {
    return reinterpret_cast<int (*)(decltype(words)...)>(function)(words...);
  };
  return std::apply(invoke, arguments);
}

}  // namespace

int Hook::Forward() const { return Invoke(real_, arguments_); }

int Intercept(const char* symbol, const char* name, Width width, Handler handler,
              const Arguments& arguments, const void* return_address) {
  const void* caller = probe::CallerOf(return_address);
  // Inside it, the library's locks, sockets and GPU calls are left out of the log.
  probe::Call call(name);
  void* real = probe::NextDefinition(symbol, caller);
  if (real == nullptr) return kMissing;
  if (!call.outermost()) return Invoke(real, arguments);
  const Library* library = Library::Find(caller);
  if (library == nullptr) {
    static constinit std::atomic<bool> said{false};
    if (!said.exchange(true)) call.Log(log::Mpi{.what = log::Mpi::kUnknownLibrary});
    return Invoke(real, arguments);
  }
  Hook hook(call, *library, real, arguments, width);
  return handler(hook);
}

}  // namespace racecheck::mpi
