// What the adapter of a framework such as PyTorch adds to a log. None of it orders anything. See
// records.h.
#pragma once

#include <cstdint>

#include "capture/log/format.h"

namespace racecheck::log {

// A stack holds a ScriptFrame as its id with these bits, which no code's address has.
inline constexpr std::uint64_t kScriptFrameTag = std::uint64_t{0xffff} << 48;

// The op of torch.compile's own calls on its graphs. It compares addresses before each replay.
inline constexpr char kCompiledGraph[] = "torch.compile";

// A place in a script, before the first stack that holds it. Tail: the function's name, then the
// file's, as Python keeps them: each character is a code point of 1, 2 or 4 bytes.
struct ScriptFrame {
  static constexpr Type kType = Type::kScriptFrame;
  enum Kind : std::uint16_t {
    kOwn,        // In the user's code.
    kInstalled,  // In a package.
    kOperation,  // It only names the framework's op that is running, in UTF-8.
    kTest,       // Likewise for the test.
  };
  std::uint32_t id = 0;
  std::uint32_t line = 0;
  std::uint32_t function_bytes = 0;
  Kind kind = kOwn;
  std::uint8_t function_character_bytes = 1;
  std::uint8_t file_character_bytes = 1;
};

struct TensorAxis {
  std::uint64_t count = 0;
  std::uint64_t stride_bytes = 0;
  // If not 0, the op uses only the positions that its tensor `index - 1` lists. The indices of one
  // tensor's axes are equally long, and pick one position together.
  std::uint32_t index = 0;
  std::uint32_t unused = 0;
};

// A strided view that an op uses.
struct TensorUse {
  enum Mode : std::uint8_t { kRead = 1, kWrite, kReadWrite };
  enum Flag : std::uint8_t {
    kPartly = 1,  // The op may use only some of it.
    kNew = 2,     // The op allocated it.
    kIndex = 4,   // An axis names it. It is a contiguous list of signed integers.
  };
  std::uint64_t address = 0;
  std::uint32_t element_bytes = 1;
  Mode mode = kRead;
  std::uint8_t flags = 0;
  std::uint16_t axes = 0;
};

// A framework's op has ended. It comes after the launches that name it.
// Tail: `tensors` TensorUse records, then the TensorAxis records of each in turn.
struct Operation {
  static constexpr Type kType = Type::kOperation;
  std::uint32_t id = 0;
  std::uint32_t tensors = 0;
  // 1: it is one of the framework's own, whose kernels use nothing but these tensors.
  std::uint32_t is_built_in = 0;
  std::uint32_t unused = 0;
};

// A caching allocator hands out a block for work on `stream`, or may now hand it out again.
struct CachedBlock {
  static constexpr Type kType = Type::kCachedBlock;
  enum What : std::uint32_t { kAllocate, kFree };
  std::uint64_t address = 0;
  std::uint64_t size = 0;
  std::uint64_t stream = 0;
  What what = kAllocate;
  // 1: its stream does not rule its life. It is pinned, or in a private pool, such as a graph's,
  // whose replays use it after its free.
  std::uint32_t is_private = 0;
};

// What the block that starts at `address` holds.
// Tail: `rank` 64-bit extents, outermost first, then the type of an element, then perhaps a name.
struct Tensor {
  static constexpr Type kType = Type::kTensor;
  std::uint64_t address = 0;
  std::uint32_t element_bytes = 0;
  std::uint32_t rank = 0;
};

// Tail: a sentence for the report.
struct Note {
  static constexpr Type kType = Type::kNote;
};

}  // namespace racecheck::log
