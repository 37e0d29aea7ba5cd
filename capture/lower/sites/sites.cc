#include "capture/lower/sites/sites.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <initializer_list>
#include <span>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "capture/log/records.h"
#include "capture/lower/sites/names.h"
#include "common/cpp_name.h"

namespace racecheck::lower {
namespace {

// Deep enough to get out of a framework's wrappers. More would split one mistake into many sites.
// A stack that is still inside libraries by then goes on to the program's own first frame.
constexpr size_t kMaxFrames = 12;

std::string_view BaseName(std::string_view path) { return path.substr(path.rfind('/') + 1); }

bool StartsWithAny(std::string_view text, std::initializer_list<std::string_view> prefixes) {
  return std::ranges::any_of(prefixes, [&](std::string_view p) { return text.starts_with(p); });
}

bool ContainsAny(std::string_view text, std::initializer_list<std::string_view> parts) {
  return std::ranges::any_of(parts, [&](std::string_view p) { return text.find(p) != text.npos; });
}

bool IsRegularFile(const std::string& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode);
}

bool IsSystemObject(std::string_view path) {
  return StartsWithAny(
      BaseName(path), {"libracecheck_", "libcuda.", "libcudart", "libcupti", "libcublas",
                       "libnccl.", "libamdhip64", "librccl.", "librocblas.", "libhipblas",
                       "libc.so", "libasan.", "libpthread", "libstdc++", "ld-linux", "linux-vdso"});
}

bool IsStub(const SourceFrame& frame) {
  return ContainsAny(frame.function, {"__device_stub_"}) || frame.file.ends_with(".stub.c");
}

// Code that the toolkit or the standard library compiled into the program.
bool IsWrapper(const SourceFrame& frame) {
  if (IsStub(frame) || frame.function == "_start" ||
      ContainsAny(frame.file, {"/include/crt/", "/include/hip/", "/include/c++/", "/bits/",
                               "/cuda_runtime.h", "/cublas_v2.h", "/cublas_api.h"})) {
    return true;
  }
  const std::string name = WithoutSignature(frame.function);
  const bool is_runtime = name.size() > 4 && name.starts_with("cuda") && name[4] <= 'Z';
  return frame.file.empty() && (is_runtime || StartsWithAny(name, {"__cuda", "libcudart_static"}));
}

// "scale" for "void ns::scale<float>(float*)".
std::string Identifier(std::string_view function) {
  std::string name = WithoutSignature(function);
  name.resize(std::min(name.size(), name.find('<')));
  return name.substr(name.rfind(':') + 1);
}

// nvcc puts a host function of the kernel's own name between the caller and the stub, whose name
// holds the kernel's mangled one.
bool IsKernelOf(const std::string& stubs, const SourceFrame& frame) {
  const std::string name = Identifier(frame.function);
  return ContainsAny(stubs,
                     {absl::StrCat(name.size(), name), absl::StrCat("r__device_stub_", name, "<")});
}

bool IsTemplateLibrary(const SourceFrame& frame) {
  if (frame.file.empty()) {
    return StartsWithAny(WithoutSignature(frame.function),
                         {"thrust::", "cub::", "hipcub::", "rocprim::"});
  }
  return ContainsAny(frame.file, {"/include/cccl/", "/include/cuda/std/", "/include/thrust/",
                                  "/include/cub/", "/include/hipcub/", "/include/rocprim/"});
}

// The frame's line and the next, since a call often wraps after its opening bracket.
std::string StatementAt(const SourceFrame& frame) {
  std::string statement;
  std::FILE* file = IsRegularFile(frame.file) ? std::fopen(frame.file.c_str(), "re") : nullptr;
  if (file == nullptr) return statement;
  uint64_t line = 1;
  for (int c = 0; line <= uint64_t{frame.line} + 1 && (c = getc_unlocked(file)) != EOF;) {
    if (line >= frame.line) statement += static_cast<char>(c);
    if (c != '\n') continue;
    if (statement.find(';') != std::string::npos) break;
    ++line;
  }
  std::fclose(file);
  return statement;
}

void Shorten(std::string& file, const std::string& directory) {
  for (size_t dot = 0; (dot = file.find("/./")) != std::string::npos;) file.erase(dot, 2);
  for (const std::string& prefix : {directory, std::string("/proc/self/cwd/"), std::string("./")}) {
    if (file.starts_with(prefix)) file.erase(0, prefix.size());
  }
}

std::string InWords(const std::string& site, const Doubts& doubts) {
  if (doubts.empty()) return "";
  return absl::StrCat("in `", WithoutBuildTags(site), "`, ", absl::StrJoin(doubts, "; "));
}

}  // namespace

std::vector<SourceFrame> OwnFrames(std::vector<SourceFrame> all) {
  std::vector<SourceFrame> own;
  std::string stubs;
  for (SourceFrame& frame : all) {
    if (IsWrapper(frame)) {
      if (own.empty() && IsStub(frame)) stubs += frame.function;
    } else if (!IsKernelOf(std::exchange(stubs, {}), frame)) {
      own.push_back(std::move(frame));
    }
  }
  // A stack can be cut off before it leaves the library, whose frames then beat none.
  if (!std::ranges::all_of(own, IsTemplateLibrary)) std::erase_if(own, IsTemplateLibrary);
  const auto in_program = std::ranges::find(own, "", &SourceFrame::library);
  const size_t to_program = in_program == own.end() ? 0 : in_program - own.begin() + 1;
  own.resize(std::min(own.size(), std::max(kMaxFrames, to_program)));
  return own;
}

std::string ResolvedSite::Mention() const {
  std::string quoted = absl::StrCat("`", WithoutBuildTags(name), "`");
  if (frames.empty()) return quoted;
  const SourceFrame& at = frames.front();
  return absl::StrCat(quoted, " (",
                      at.file.empty() ? at.function : absl::StrCat(at.file, ":", at.line), ")");
}

void Sites::AddObject(const log::Record& record) {
  const auto object = record.As<log::Object>();
  objects_.push_back({object.begin, object.end, object.bias, std::string(record.tail)});
}

void Sites::AddStack(const log::Record& record) {
  const auto site = record.As<log::Site>();
  std::string_view tail = record.tail;
  Stack& stack = stacks_[site.id];
  stack.addresses = log::Take<uint64_t>(tail, site.frames);
  stack.script = script_frames_.Extract(stack.addresses);
  has_operations_ |= !stack.script.operation.empty();
  stack.entry_point = tail;
  stack.objects = objects_.size();
}

SiteId Sites::Intern(Stack& stack, std::string_view name) {
  if (const auto known = stack.sites.find(name); known != stack.sites.end()) return known->second;
  const auto added = stack.sites.emplace(name, static_cast<SiteId>(sites_.size() + 1)).first;
  sites_.push_back({&stack, added->first});
  return added->second;
}

SiteId Sites::Of(const log::Record& record, std::string_view name) {
  Stack& stack = stacks_[record.header.site];
  if (name.empty()) name = stack.script.operation;
  return Intern(stack, name.empty() ? stack.entry_point : name);
}

SiteId Sites::At(uint64_t pc, std::vector<uint64_t> callers, std::string_view name) {
  callers.insert(callers.begin(), pc + 1);
  const auto [entry, added] = instruction_stacks_.try_emplace(callers);
  if (added) {
    const ScriptStack script = script_frames_.Extract(callers);
    entry->second = {.addresses = std::move(callers), .script = script, .objects = objects_.size()};
  }
  return Intern(entry->second, name);
}

SiteId Sites::Inside(SiteId launch, std::string_view file, uint32_t line) {
  SourceFrame frame = {std::string(NameOf(launch)), std::string(file), line};
  if (file.empty()) frame = {"line " + std::to_string(line) + " of its PTX"};
  const auto [entry, added] = inside_.try_emplace({launch, std::move(frame)}, SiteId{size() + 1});
  const Site& outer = sites_[IndexOf(launch)];
  if (added)
    sites_.push_back({.stack = outer.stack, .name = outer.name, .in_kernel = &entry->first.second});
  return entry->second;
}

bool Sites::LacksAdapter() const {
  const auto has = [&](std::string_view library) {
    return std::ranges::any_of(
        objects_, [&](const Object& object) { return BaseName(object.path) == library; });
  };
  return !has_operations_ && has("libtorch_python.so") &&
         (has("libtorch_cuda.so") || has("libtorch_hip.so"));
}

void Sites::Doubt(SiteId site, std::string_view reason) {
  auto& doubts = sites_[IndexOf(site)].doubts;
  if (!doubts.contains(reason)) doubts.emplace(reason);
}

// An address can be used again after dlclose, so the object that was current comes first.
const Sites::Object* Sites::ObjectAt(const Stack& stack, uint64_t address) const {
  const Object* found = nullptr;
  for (size_t i = 0; i < objects_.size() && (i < stack.objects || found == nullptr); ++i) {
    if (objects_[i].begin <= address && address < objects_[i].end) found = &objects_[i];
  }
  return found == nullptr || IsSystemObject(found->path) ? nullptr : found;
}

std::vector<SourceFrame> Sites::NativeFrames(const Stack& stack) const {
  std::vector<SourceFrame> all;
  for (const uint64_t address : stack.addresses) {
    // Return addresses are of the instruction after the call.
    const Object* object = ObjectAt(stack, address - 1);
    if (object == nullptr) continue;
    const uint64_t offset = address - 1 - object->bias;
    std::vector<SourceFrame> frames;
    if (symbolizer_ != nullptr) frames = symbolizer_->FramesAt(object->path, offset);
    const std::string base(BaseName(object->path));
    if (frames.empty()) frames = {{absl::StrCat(base, "+0x", absl::Hex(offset))}};
    for (SourceFrame& frame : frames) frame.library = IsSharedObject(base) ? base : "";
    all.insert(all.end(), frames.begin(), frames.end());
  }
  return all;
}

ResolvedSite Sites::Resolve(SiteId id) const {
  const Site& site = sites_[IndexOf(id)];
  char buffer[PATH_MAX];
  const std::string directory = absl::StrCat(getcwd(buffer, sizeof buffer) ? buffer : "?", "/");
  ResolvedSite out;
  out.name = Abridged(site.name);
  const ScriptStack& script = site.stack->script;
  out.role = site.role;
  out.is_in_script = script.innermost != nullptr;
  out.test = script.test;
  out.frames = OwnFrames(NativeFrames(*site.stack));
  for (const SourceFrame* frame : script.frames) out.frames.push_back(*frame);
  if (script.innermost != nullptr) {
    // A script's line also makes segments and pools of streams, which it does not name.
    if (site.role == SiteRole::kAllocatesTensor) {
      out.variable = AssignedIn(StatementAt(*script.innermost));
    }
  } else if (!out.frames.empty() && site.is_maker) {
    out.variable = VariableIn(StatementAt(out.frames.front()));
  }
  if (site.is_maker && out.variable.empty()) {
    out.maker = script.innermost != nullptr ? script.innermost->function : MakerAmong(out.frames);
  }
  for (SourceFrame& frame : out.frames) {
    if (frame.file.empty()) frame.function = WithoutSignature(frame.function);
    Shorten(frame.file, directory);
  }
  if (site.in_kernel != nullptr) {
    Shorten(out.frames.insert(out.frames.begin(), *site.in_kernel)->file, directory);
  }
  out.doubt = InWords(out.name, site.doubts);
  return out;
}

ResolvedSites Sites::ResolveAll() const {
  ResolvedSites resolved;
  bool has_native_frames = false;
  bool has_lines = false;
  // The checker takes sites of one name and place as one, and keeps the doubt of the first.
  std::map<std::pair<std::string, std::vector<SourceFrame>>, Doubts> doubts;
  for (const Site& site : sites_) {
    const ResolvedSite& out = resolved.all.emplace_back(Resolve(SiteId(resolved.all.size() + 1)));
    for (const SourceFrame& frame : std::span(out.frames).subspan(site.in_kernel ? 1 : 0)) {
      has_native_frames |= !out.is_in_script;
      has_lines |= !frame.file.empty();
    }
    if (site.doubts.empty()) continue;
    doubts[{out.name, out.frames}].insert(site.doubts.begin(), site.doubts.end());
  }
  for (ResolvedSite& site : resolved.all) {
    const auto reasons = doubts.find({site.name, site.frames});
    if (reasons != doubts.end()) site.doubt = InWords(site.name, reasons->second);
  }
  if (symbolizer_ == nullptr || !has_native_frames) return resolved;
  if (symbolizer_->lacks_addr2line()) {
    resolved.note = "sites have no function, file or line, because addr2line is not on PATH";
  } else if (!has_lines) {
    resolved.note = "sites have no file or line; compile the host code with -g to get them";
  }
  return resolved;
}

}  // namespace racecheck::lower
