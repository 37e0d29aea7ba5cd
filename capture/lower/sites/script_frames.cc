#include "capture/lower/sites/script_frames.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstring>
#include <string>

namespace racecheck::lower {
namespace {

using Kind = log::ScriptFrame::Kind;

std::string Utf8Of(std::string_view code_points, size_t bytes_each) {
  bytes_each = std::clamp<size_t>(bytes_each, 1, sizeof(utf8proc_int32_t));
  std::string text;
  for (; code_points.size() >= bytes_each; code_points.remove_prefix(bytes_each)) {
    utf8proc_int32_t code_point = 0;
    std::memcpy(&code_point, code_points.data(), bytes_each);
    utf8proc_uint8_t encoded[4];
    text.append(encoded, encoded + utf8proc_encode_char(code_point, encoded));
  }
  return text;
}

}  // namespace

void ScriptFrames::Add(const log::Record& record) {
  const auto logged = record.As<log::ScriptFrame>();
  const std::string_view function = record.tail.substr(0, logged.function_bytes);
  const std::string_view file = record.tail.substr(function.size());
  Frame frame = {logged.kind, {std::string(function)}};
  if (logged.kind == Kind::kOwn || logged.kind == Kind::kInstalled) {
    frame.source = {Utf8Of(function, logged.function_character_bytes),
                    Utf8Of(file, logged.file_character_bytes), logged.line};
  }
  frames_.try_emplace(log::kScriptFrameTag | logged.id, std::move(frame));
}

ScriptStack ScriptFrames::Extract(std::vector<uint64_t>& addresses) const {
  ScriptStack stack;
  std::vector<const SourceFrame*> installed;
  for (const uint64_t address : addresses) {
    const auto found = frames_.find(address);
    if (found == frames_.end()) continue;
    const auto& [kind, source] = found->second;
    if (kind == Kind::kOperation) {
      stack.operation = source.function;
    } else if (kind == Kind::kTest) {
      stack.test = source.function;
    } else {
      (kind == Kind::kOwn ? stack.frames : installed).push_back(&source);
      if (stack.innermost == nullptr) stack.innermost = &source;
    }
  }
  stack.frames.insert(stack.frames.end(), installed.begin(), installed.end());
  std::erase_if(addresses, [&](uint64_t address) {
    return !stack.frames.empty() || frames_.contains(address);
  });
  return stack;
}

}  // namespace racecheck::lower
