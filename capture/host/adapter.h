// What the adapter of a framework such as PyTorch tells the probes, and what they ask of it.
//
// The adapter is compiled on the user's machine, so as in probe.h only plain values cross.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "capture/host/probe.h"

#pragma GCC visibility push(default)

namespace racecheck::probe {

struct ScriptText {
  std::string_view bytes;
  std::uint8_t character_bytes = 1;
};

struct ScriptFrame {
  log::ScriptFrame::Kind kind = log::ScriptFrame::kOwn;
  std::uint32_t line = 0;
  ScriptText function;
  ScriptText file;
};

// Writes up to `most` frames of the calling thread, and returns how many. It must be safe in a
// signal handler. Where it gives any, they take the place of the native frames.
using TakeScriptFrames = std::size_t (*)(ScriptFrame* frames, std::size_t most);
void FollowScripts(TakeScriptFrames take);

// A framework's op that a thread is in.
struct Operation {
  std::string_view name;  // What reports call its work.
  std::uint32_t id = 0;   // 0 until it launches a kernel. The adapter then owes a log::Operation.
};
// The thread's innermost one. Null if it is in none.
void SetOperation(Operation* operation);
Operation* CurrentOperation();
// For a launch: the id of that op, or 0.
std::uint32_t ClaimOperation();

// Appends a record that stands for no call, and so has no site.
void Describe(log::Type type, std::string_view body, Tail tail);

}  // namespace racecheck::probe

// For the adapter's Python code. All texts are UTF-8.
extern "C" {
// Later sites belong to this test, or with null to none.
void racecheck_probe_test(const char* name);
void racecheck_probe_note(const char* sentence);
void racecheck_probe_name_stream(const void* stream, const char* name);
}

#pragma GCC visibility pop

namespace racecheck::probe {

template <typename Record>
void Describe(const Record& record, Tail tail) {
  Describe(Record::kType, {reinterpret_cast<const char*>(&record), sizeof(Record)}, tail);
}

}  // namespace racecheck::probe
