// How a call of a library that we export reaches its decoder, on a GPU and on a virtual device.
//
// Each export is a trampoline (make_exports.sh) that asks Enter what to run. That is the handler of
// its name, which has the runtime carry the call out and then logs it:
//
//   DefineHandler("hipEventDestroy", [](Handle event) { ...; Forward(); ... });
//
// A handler knows the runtime only through backend.h. What the runtime calls meanwhile is inside
// our probe::Call, and so is left out: a library's own flags and buffers would look like races.
// CUDA's driver is the exception to all this, since CUPTI reports its calls; see cuda/callback.h.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "capture/api/backend.h"
#include "capture/api/failure.h"
#include "capture/api/work.h"
#include "capture/host/probe.h"

namespace racecheck::api {

using probe::Word;

// The data of one trampoline.
struct Export {
  // What it does if it has no handler.
  enum Kind : std::uint32_t {
    kUnmodelled,
    kPlain,  // It goes straight to the runtime.
    kQuiet,  // It runs inside a probe::Call, and is logged only if it fails.
  };

  const char* symbol;
  Kind kind;
  std::uint32_t major;
  const EntryPoint* entry_point;  // Set at the first call.
};

enum class Library : std::uint8_t { kCudaRuntime, kCudaDriver, kHip, kBlas, kNccl };

struct EntryPoint {
  const Export* exported = nullptr;
  std::string key;   // The symbol without the suffixes that the flags below stand for.
  std::string name;  // As a program's source spells it.
  Library library = Library::kHip;
  int major = 0;  // Of its stand-in; 0 in an interposer.
  bool per_thread_stream = false;
  bool wide = false;  // cuBLAS's form with 64-bit integers.
  int number = 0;     // Each has its own, from 1.
  void* handler = nullptr;
  bool has_plain_handler = false;
  const void* binding = nullptr;  // The backend's.
};

// The arguments of any call, as x86-64 passes them: six registers, and then the stack. A function
// takes as many as it declares, and passing on more than it has does no harm.
struct Arguments {
  int PassTo(void* function) const;

  std::array<std::uint64_t, 32> words = {};
  std::array<double, 2> floats = {};
};

// A function that takes any arguments, and gives them to `kReceiver`.
template <int (*kReceiver)(Arguments&), typename = std::make_index_sequence<32>>
struct AnyFunction;

template <int (*kReceiver)(Arguments&), Size... kIndex>
struct AnyFunction<kReceiver, std::index_sequence<kIndex...>> {
  static int Call(decltype(kIndex)... words, double first, double second) {
    Arguments arguments = {{words...}, {first, second}};
    return kReceiver(arguments);
  }
};

// What a trampoline should jump to.
void* Enter(Export& exported, const void* return_address);
// The entry point that this thread came through last, and the address that called it.
const EntryPoint& CurrentEntryPoint();
const void* CurrentCaller();

std::vector<std::string_view> SplitNames(std::string_view names);

// `names` are keys, separated by spaces. A plain handler is jumped to as it is.
void AddHandler(std::string_view names, void* handler);
void AddPlainHandler(std::string_view names, void* handler);

// `handler` is a function, or a lambda without captures. It returns nothing, and may throw Failure.
template <typename Handler>
void DefineHandler(std::string_view names, Handler handler) {
  AddHandler(names, reinterpret_cast<void*>(+handler));
}

// What runs in each call of one library: before its handler, and after the runtime has had it.
void ObserveCalls(Library library, void (*before)(), void (*after_forward)());

// The code by which `library` reports a failure.
int CodeOf(const Failure& failure, Library library);
// False for success, and for codes such as "not ready" that are routine.
bool IsError(int code, Library library);

// The rest is for handlers.

probe::Call& CurrentCall();
// Whether the runtime is AMD's, since RCCL's functions have the names of NCCL's.
bool IsHip();
// A handler may change them before it forwards.
Arguments& CurrentArguments();

template <typename Record>
void Log(const Record& record, probe::Tail tail = {}) {
  CurrentCall().Log(record, tail);
}

// Has the runtime carry out the call, unless it has already, and returns its code.
int TryForward();
// The same, but it ends the handler unless the call has succeeded or is in progress.
int Forward();
// For a call that a virtual device knows only as the requests that it is decoded to.
void ForwardIfReal();

// Has the runtime carry out a request, as backend::Perform does, and returns its code.
int Carry(Request& request);

// A stream as the log has it, where 0 has been given its meaning.
Handle StreamOf(Handle stream);
inline Destination On(Handle stream) { return {{StreamOf(stream)}}; }

int Query(const char* name, const Arguments& arguments);

// Calls another entry point of the same copy of the runtime, unlogged. `name` is a literal.
template <typename... Words>
int Ask(const char* name, Words... words) {
  return Query(name, {{(std::uint64_t)words...}});  // NOLINT(google-readability-casting)
}

}  // namespace racecheck::api
