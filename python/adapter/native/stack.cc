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

// A tuple of (prefix, is shown) for the files that are installed. A file's first match counts, and
// one with no match is the user's own.
PyObject* installed_prefixes = nullptr;

// It touches no reference count, and so needs no GIL.
bool IsShown(PyObject* file, Kind& kind) {
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(installed_prefixes); ++i) {
    PyObject* rule = PyTuple_GET_ITEM(installed_prefixes, i);
    if (PyUnicode_Tailmatch(file, PyTuple_GET_ITEM(rule, 0), 0, PY_SSIZE_T_MAX, -1) != 1) continue;
    kind = Kind::kInstalled;
    return PyTuple_GET_ITEM(rule, 1) == Py_True;
  }
  kind = Kind::kOwn;
  return true;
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
    Kind kind = Kind::kOwn;
    if (code == nullptr || !IsShown(code->co_filename, kind)) continue;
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
  installed_prefixes = Py_NewRef(prefixes);
  probe::FollowScripts(TakeFrames);
}

}  // namespace racecheck::pytorch
