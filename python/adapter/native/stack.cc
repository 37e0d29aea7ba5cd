// Chooses the Python frames that a site shows.
#include <algorithm>
#include <cstddef>

#include "capture/host/adapter.h"
#include "python/adapter/native/frames.h"

namespace racecheck::pytorch {
namespace {

using Kind = log::ScriptFrame::Kind;

// The rest of a stack is kept for the user's own frames, however deep a package is.
constexpr std::size_t kMostInstalledFrames = 6;

// As _Origin in pytorch.py.
enum class Origin : std::uint8_t { kOwn, kInstalled, kPlumbing, kFork, kCompiledGraph };

// A tuple of (prefix, origin). A file's first match counts, and one with none is the user's own.
PyObject* origins_by_prefix = nullptr;

// It touches no reference count, and so needs no GIL.
Origin OriginOf(PyObject* file) {
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(origins_by_prefix); ++i) {
    PyObject* rule = PyTuple_GET_ITEM(origins_by_prefix, i);
    if (PyUnicode_Tailmatch(file, PyTuple_GET_ITEM(rule, 0), 0, PY_SSIZE_T_MAX, -1) != 1) continue;
    return static_cast<Origin>(PyLong_AsLong(PyTuple_GET_ITEM(rule, 1)));
  }
  return Origin::kOwn;
}

probe::ScriptText TextOf(PyObject* text) {
  const std::uint8_t character_bytes = PyUnicode_KIND(text);
  const auto size = static_cast<std::size_t>(PyUnicode_GET_LENGTH(text)) * character_bytes;
  return {{static_cast<const char*>(PyUnicode_DATA(text)), size}, character_bytes};
}

std::size_t TakeFrames(probe::ScriptFrame* frames, std::size_t most) {
  std::size_t count = 0;
  bool has_own = false;
  for (RacecheckFrame* frame = RacecheckInnermostFrame(); frame != nullptr && count < most;
       frame = RacecheckCallerOf(frame)) {
    const PyCodeObject* code = RacecheckCodeOf(frame);
    const Origin origin = code == nullptr ? Origin::kPlumbing : OriginOf(code->co_filename);
    if (origin == Origin::kFork) break;
    if (origin == Origin::kCompiledGraph && count == 0) {
      frames[count++] = {Kind::kOperation, 0, {log::kCompiledGraph}};
    }
    if (origin == Origin::kPlumbing || origin == Origin::kCompiledGraph) continue;
    const Kind kind = origin == Origin::kOwn ? Kind::kOwn : Kind::kInstalled;
    // A package that calls the user's code, as pytest does, says nothing about the site.
    if (kind == Kind::kInstalled && (has_own || count >= kMostInstalledFrames)) continue;
    has_own |= kind == Kind::kOwn;
    const auto line = static_cast<std::uint32_t>(std::max(RacecheckLineOf(frame), 0));
    frames[count++] = {kind, line, TextOf(code->co_name), TextOf(code->co_filename)};
  }
  return count;
}

}  // namespace

extern "C" void racecheck_torch_follow_frames(PyObject* prefixes) {
  origins_by_prefix = Py_NewRef(prefixes);
  probe::FollowScripts(TakeFrames);
}

}  // namespace racecheck::pytorch
