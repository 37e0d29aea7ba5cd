// One call of the program's that LD_PRELOAD has led to us, and the macros that export such hooks.
//
// No MPI function takes a float or a struct by value. So every hook takes the same dozen words and
// hands them all on, and a handler reads as many as its function has.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "capture/api/mpi/library.h"
#include "capture/host/probe.h"

namespace racecheck::mpi {

using Arguments = std::array<Word, 12>;

// The type of a function's counts: `int`, or MPI_Count for those whose name ends in _c.
enum class Width : std::uint8_t { kInt, kLarge };

class Hook {
 public:
  Hook(probe::Call& call, const Library& library, void* real, const Arguments& arguments,
       Width width)
      : call_(call), library_(library), real_(real), arguments_(arguments), width_(width) {}

  probe::Call& call() { return call_; }
  const Library& library() const { return library_; }
  const Abi& abi() const { return library_.abi(); }

  // The next argument. What is stored in it goes to the library.
  Word& Next() { return arguments_[next_++]; }
  int NextInt() { return Int(Next()); }
  std::int64_t NextCount() {
    return width_ == Width::kInt ? NextInt() : static_cast<std::int64_t>(Next());
  }
  void Skip(std::size_t count) { next_ += count; }

  std::int64_t CountAt(Word array, std::size_t index) const {
    return width_ == Width::kInt ? At<int>(array)[index] : At<std::int64_t>(array)[index];
  }

  // Calls the real function.
  int Forward() const;

 private:
  probe::Call& call_;
  const Library& library_;
  void* real_;
  Arguments arguments_;
  Width width_;
  std::size_t next_ = 0;
};

using Handler = int (*)(Hook&);

// Gives the call to `handler`, unless it is the library's own. `symbol` is the name it came by.
int Intercept(const char* symbol, const char* name, Width width, Handler handler,
              const Arguments& arguments, const void* return_address);

}  // namespace racecheck::mpi

#define RACECHECK_MPI_SYMBOL(symbol, name, width, ...)                                           \
  extern "C" __attribute__((visibility("default"))) int symbol(Word a, Word b, Word c, Word d,   \
                                                               Word e, Word f, Word g, Word h,   \
                                                               Word i, Word j, Word k, Word l) { \
    return Intercept(#symbol, #name, width, __VA_ARGS__, {a, b, c, d, e, f, g, h, i, j, k, l},   \
                     __builtin_return_address(0));                                               \
  }

// Fortran's bindings and profilers call the second name.
#define RACECHECK_MPI_NAMES(name, width, ...)          \
  RACECHECK_MPI_SYMBOL(name, name, width, __VA_ARGS__) \
  RACECHECK_MPI_SYMBOL(P##name, name, width, __VA_ARGS__)

// Exports the function `name`, with the Handler that follows.
#define RACECHECK_MPI(name, ...) RACECHECK_MPI_NAMES(name, Width::kInt, __VA_ARGS__)

// The same, for one that has a twin with large counts.
#define RACECHECK_MPI_COUNTED(name, ...) \
  RACECHECK_MPI(name, __VA_ARGS__)       \
  RACECHECK_MPI_NAMES(name##_c, Width::kLarge, __VA_ARGS__)
