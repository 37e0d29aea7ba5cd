// Receives NVTX ranges. NVTX opens the library in NVTX_INJECTION64_PATH and has it fill in tables
// of functions; those that stay empty do nothing. The layouts are those of nvtxTypes.h, restated so
// that the common probe builds without a toolkit.
#include <bit>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <string>
#include <unordered_set>

#include "capture/host/probe.h"

namespace racecheck::probe {
namespace {

using Function = void (*)();
using log::Range;

struct Callbacks {
  std::size_t size;
  int (*get_table)(int module, Function*** table, unsigned* size);
};

struct Attributes {
  enum MessageType : std::int32_t { kNarrow = 1, kWide = 2, kRegistered = 3 };
  std::uint8_t unused[32];
  MessageType message_type;
  const void* message;
};

std::string Text(const char* text) { return text == nullptr ? "" : text; }

std::string Text(const wchar_t* text) {
  std::string utf8;
  for (; text != nullptr && *text != 0; ++text) {
    const auto code = std::bit_cast<std::uint32_t>(*text);
    const int more = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
    utf8 += static_cast<char>(more == 0 ? code : 0xff80 >> more | code >> 6 * more);
    for (int i = more - 1; i >= 0; --i) utf8 += static_cast<char>(0x80 | (code >> 6 * i & 0x3f));
  }
  return utf8;
}

std::string Text(const Attributes* attributes) {
  switch (attributes == nullptr ? 0 : attributes->message_type) {
    case Attributes::kNarrow:
    case Attributes::kRegistered:
      return Text(static_cast<const char*>(attributes->message));
    case Attributes::kWide:
      return Text(static_cast<const wchar_t*>(attributes->message));
    default:
      return "";
  }
}

// The handle of a string or a domain is its text, which is kept once.
template <typename Message>
const char* Intern(const Message* message) {
  const Hidden hidden;
  static auto& mutex = *new std::mutex;
  static auto& texts = *new std::unordered_set<std::string>;
  const std::lock_guard lock(mutex);
  return texts.insert(Text(message)).first->c_str();
}

template <typename Message>
const char* InternIn(const void*, const Message* message) {
  return Intern(message);
}

thread_local int depth = 0;

template <typename Message>
int PushIn(const void* domain, const Message* message) {
  Call("nvtxRangePush").Log(Range{Word(domain), Range::kPush}, {Text(message)});
  return depth++;
}

int PopIn(const void* domain) {
  Call("nvtxRangePop").Log(Range{Word(domain), Range::kPop});
  return depth == 0 ? -1 : --depth;
}

template <typename Message>
int Push(const Message* message) {
  return PushIn(nullptr, message);
}

int Pop() { return PopIn(nullptr); }

template <typename Message>
std::uint64_t Begin(const Message* message) {
  const std::uint64_t id = NewId();
  Call("nvtxRangeStart").Log(Range{id, Range::kStart}, {Text(message)});
  return id;
}

void End(std::uint64_t id) { Call("nvtxRangeEnd").Log(Range{id, Range::kEnd}); }
std::uint64_t BeginIn(const void*, const Attributes* message) { return Begin(message); }
void EndIn(const void*, std::uint64_t id) { End(id); }

void NameStream(const void* stream, const char* name) {
  if (Word(stream) <= log::kPerThreadStream) return;
  Call("nvtxNameCudaStream").Log(log::Stream{Word(stream), log::Stream::kName}, {Text(name)});
}

enum Table : std::uint8_t { kCore = 1, kDriver = 2, kRuntime = 4, kDomains = 5 };

template <typename Callback>
void Install(const Callbacks& callbacks, Table module, unsigned id, Callback* callback) {
  Function** table = nullptr;
  unsigned size = 0;
  if (callbacks.get_table(module, &table, &size) != 0 && id < size && table[id] != nullptr) {
    *table[id] = reinterpret_cast<Function>(callback);
  }
}

}  // namespace

extern "C" __attribute__((visibility("default"))) int InitializeInjectionNvtx2(
    const void* (*get_export_table)(std::uint32_t)) {
  constexpr std::uint32_t kCallbacksTable = 1;
  const auto* callbacks = static_cast<const Callbacks*>(get_export_table(kCallbacksTable));
  if (callbacks == nullptr) return 0;
  Install(*callbacks, kCore, 4, Begin<Attributes>);
  Install(*callbacks, kCore, 5, Begin<char>);
  Install(*callbacks, kCore, 6, Begin<wchar_t>);
  Install(*callbacks, kCore, 7, End);
  Install(*callbacks, kCore, 8, Push<Attributes>);
  Install(*callbacks, kCore, 9, Push<char>);
  Install(*callbacks, kCore, 10, Push<wchar_t>);
  Install(*callbacks, kCore, 11, Pop);
  Install(*callbacks, kDomains, 2, BeginIn);
  Install(*callbacks, kDomains, 3, EndIn);
  Install(*callbacks, kDomains, 4, PushIn<Attributes>);
  Install(*callbacks, kDomains, 5, PopIn);
  Install(*callbacks, kDomains, 10, InternIn<char>);
  Install(*callbacks, kDomains, 11, InternIn<wchar_t>);
  Install(*callbacks, kDomains, 12, Intern<char>);
  Install(*callbacks, kDomains, 13, Intern<wchar_t>);
  Install(*callbacks, kDriver, 5, NameStream);
  Install(*callbacks, kRuntime, 3, NameStream);
  return 1;
}

}  // namespace racecheck::probe
