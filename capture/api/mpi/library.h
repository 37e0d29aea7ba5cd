// The program's MPI library, reached without its header.
//
// There are two binary interfaces in use. Open MPI's handles are pointers, and those of MPICH and
// its offspring are 32-bit numbers. Either travels in a register, so an argument is a Word here.
#pragma once

#include <cstddef>
#include <cstdint>

#include "capture/host/probe.h"

namespace racecheck::mpi {

using Word = std::uint64_t;

inline constexpr int kSuccess = 0;
inline constexpr int kUndefined = -32766;
inline constexpr int kAnyTag = -1;

template <typename T>
T* At(Word address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

// The upper half of an `int` argument is arbitrary.
inline int Int(Word argument) { return static_cast<int>(argument); }

// The values of mpi.h that differ between the two.
struct Abi {
  std::size_t handle_bytes;
  std::size_t status_bytes;
  std::size_t source_offset;  // In a status. The tag follows it.
  Word status_ignore;
  Word in_place;
  int any_source;
  int no_process;
  int first_combiner;
  int c_order;
  int cartesian_topology;
  int graph_topology;
};

class Library {
 public:
  // That of the code at `caller`. Null if its interface is neither of the two.
  static const Library* Find(const void* caller);

  Library(const Abi& abi, const void* caller) : abi_(abi), caller_(caller) {}

  const Abi& abi() const { return abi_; }

  bool Has(const char* name) const { return probe::NextDefinition(name, caller_) != nullptr; }
  // Calls one of its functions, whose `name` is a literal.
  template <typename Result = int, typename... Arguments>
  Result Ask(const char* name, Arguments... arguments) const {
    void* function = probe::NextDefinition(name, caller_);
    return reinterpret_cast<Result (*)(Arguments...)>(function)(arguments...);
  }
  // For a function whose last argument takes its answer.
  template <typename Answer = int, typename... Arguments>
  Answer Get(const char* name, Arguments... arguments) const {
    Answer answer{};
    Ask(name, arguments..., &answer);
    return answer;
  }

  Word Handle(Word argument) const;
  Word HandleAt(Word array, std::size_t index = 0) const;
  void SetHandle(Word address, Word handle) const;

  // These need MPI to have been started.
  Word World() const;
  Word NullCommunicator() const;
  Word NullType() const;
  Word NullRequest() const;

 private:
  Word Predefined(const char* converter, int fortran_handle, Word in_mpich) const;

  const Abi& abi_;
  const void* caller_;
};

}  // namespace racecheck::mpi
