#include "capture/host/adapter.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <functional>
#include <span>

#include "capture/host/log_file.h"
#include "capture/host/mapped.h"
#include "capture/host/process.h"
#include "capture/host/sites.h"

namespace racecheck::probe {
namespace {

constexpr std::size_t kMostScriptFrames = 12;

constinit std::atomic<TakeScriptFrames> take_script_frames = nullptr;
constinit std::atomic<const char*> current_test = nullptr;
constinit thread_local Operation* current_operation = nullptr;
constinit MappedTable frame_ids;

// It goes by the texts, since a script's code can be freed and its address used again. The
// lock is held.
std::uint64_t AddressOf(const ScriptFrame& frame) {
  const std::hash<std::string_view> hash;
  const std::uint64_t key =
      Mix(Mix(hash(frame.function.bytes), hash(frame.file.bytes)), Mix(frame.line, frame.kind));
  std::uint64_t& id = frame_ids.At(key);
  if (id == 0) {
    id = frame_ids.size();
    Write(log::ScriptFrame{static_cast<std::uint32_t>(id), frame.line,
                           static_cast<std::uint32_t>(frame.function.bytes.size()), frame.kind,
                           frame.function.character_bytes, frame.file.character_bytes},
          {frame.function.bytes, frame.file.bytes});
  }
  return log::kScriptFrameTag | id;
}

void AddName(log::ScriptFrame::Kind kind, std::string_view name, Stack& stack) {
  stack.frames[stack.size++] = AddressOf({.kind = kind, .function = {name}});
}

}  // namespace

void FollowScripts(TakeScriptFrames take) { take_script_frames = take; }

bool AddScriptFrames(Stack& stack) {
  const TakeScriptFrames take = take_script_frames.load(std::memory_order_acquire);
  if (take == nullptr) return false;
  // The frames are on the heap, whose pages a registered block may share. Under the lock the watch
  // steps such a read, where it would otherwise take the stack again, without end.
  const Locked locked;
  ScriptFrame frames[kMostScriptFrames];
  const std::size_t count = take(frames, kMostScriptFrames);
  for (const ScriptFrame& frame : std::span(frames, count)) {
    stack.frames[stack.size++] = AddressOf(frame);
  }
  return count != 0;
}

void AddOperationAndTest(Stack& stack) {
  const char* test = current_test.load(std::memory_order_acquire);
  if (test == nullptr && current_operation == nullptr) return;
  const Locked locked;  // As above.
  stack.size = std::min(stack.size, Stack::kMostFrames - 2);
  if (current_operation != nullptr) {
    AddName(log::ScriptFrame::kOperation, current_operation->name, stack);
  }
  if (test != nullptr) AddName(log::ScriptFrame::kTest, test, stack);
}

void ResetScriptFrames() { frame_ids = {}; }

void SetOperation(Operation* operation) { current_operation = operation; }
Operation* CurrentOperation() { return current_operation; }

std::uint32_t ClaimOperation() {
  if (current_operation == nullptr) return 0;
  while (current_operation->id == 0) current_operation->id = static_cast<std::uint32_t>(NewId());
  return current_operation->id;
}

void Describe(log::Type type, std::string_view body, Tail tail) {
  ProtectOpenPages();
  Write({.type = type}, body, tail);
}

}  // namespace racecheck::probe

// The last name is never freed, since another thread may be reading it.
void racecheck_probe_test(const char* name) {
  racecheck::probe::current_test = name == nullptr ? nullptr : strdup(name);
}

void racecheck_probe_note(const char* sentence) {
  racecheck::probe::Describe(racecheck::log::Note{}, {sentence});
}

void racecheck_probe_name_stream(const void* stream, const char* name) {
  using racecheck::log::Stream;
  racecheck::probe::Call("racecheck_name_stream")
      .Log(Stream{racecheck::probe::Word(stream), Stream::kName}, {name});
}
