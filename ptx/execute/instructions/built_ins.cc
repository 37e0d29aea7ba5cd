// The functions that the driver gives to kernels.
#include <algorithm>
#include <cstdio>
#include <cstring>
#include <string>

#include "ptx/execute/cluster.h"
#include "ptx/execute/instructions/families.h"
#include "ptx/execute/instructions/places.h"
#include "ptx/execute/observer.h"

namespace racecheck::execute {
namespace {

// CUDA's own buffer for printf has a megabyte at first, and drops what does not fit.
constexpr size_t kMostPrinted = 64 << 20;
constexpr uint64_t kWidestField = 1 << 12;

// One thread's call.
struct Invocation {
  template <typename Value>
  Value Load(uint64_t address) const {
    Value value;
    access.Read(address, std::as_writable_bytes(std::span(&value, 1)));
    return value;
  }

  std::string LoadText(uint64_t address) const {
    std::string text;
    while (const char next = address == 0 ? '\0' : Load<char>(address + text.size())) text += next;
    return text;
  }

  Access access;
  std::vector<uint64_t> arguments;
};

struct BuiltIn {
  std::string_view name;
  size_t argument_count;
  uint32_t (*run)(const Invocation& call);
};

bool IsTooWide(std::string_view conversion) {
  uint64_t number = 0;
  return std::ranges::any_of(conversion, [&](char next) {
    number = next >= '0' && next <= '9' ? 10 * number + (next - '0') : 0;
    return number > kWidestField;
  });
}

// Formats the arguments of printf, which lie in memory, each aligned to its size.
class Printer {
 public:
  Printer(const Invocation& call, uint64_t arguments) : call_(call), next_(arguments) {}

  // `conversion` is such as "%-8.3lf". What is no conversion stands for itself.
  std::string Format(std::string conversion) {
    for (size_t star = 0; (star = conversion.find('*')) != std::string::npos;) {
      const auto number = Take<int32_t>();
      // A negative precision counts as none.
      if (number < 0 && conversion[star - 1] == '.') {
        conversion.erase(star - 1, 2);
      } else {
        conversion.replace(star, 1, std::to_string(number));
      }
    }
    if (IsTooWide(conversion)) {
      call_.access.warp.Fail(Ending::kUnsupported,
                             "it prints too wide a field, `" + conversion + "`", call_.access.op,
                             call_.access.lane);
    }
    const char letter = conversion.back();
    const bool is_long = conversion.find_first_of("lzjt") != std::string::npos;
    const std::string plain =
        conversion.substr(0, conversion.find_first_not_of("%-+ #.0123456789"));
    if (letter == '%') return "%";
    if (letter == 's') {
      const auto address = Take<uint64_t>();
      return Print(plain + 's', address == 0 ? "(null)" : call_.LoadText(address).c_str());
    }
    if (letter == 'p') return Print(plain + 'p', reinterpret_cast<void*>(Take<uint64_t>()));
    if (std::strchr("eEfFgGaA", letter) != nullptr) return Print(plain + letter, Take<double>());
    if (std::strchr("cdiouxX", letter) == nullptr) return conversion;
    if (is_long && letter != 'c') return Print(plain + 'l' + letter, Take<uint64_t>());
    const size_t halvings = std::min<size_t>(std::ranges::count(conversion, 'h'), 2);
    return Print(plain + std::string(halvings, 'h') + letter, Take<uint32_t>());
  }

  uint32_t count() const { return count_; }

 private:
  template <typename Value>
  Value Take() {
    const uint64_t address = (next_ + sizeof(Value) - 1) / sizeof(Value) * sizeof(Value);
    next_ = address + sizeof(Value);
    ++count_;
    return call_.Load<Value>(address);
  }

  template <typename Value>
  static std::string Print(const std::string& conversion, Value value) {
    std::string text(std::max(std::snprintf(nullptr, 0, conversion.c_str(), value), 0), '\0');
    std::snprintf(text.data(), text.size() + 1, conversion.c_str(), value);
    return text;
  }

  const Invocation& call_;
  uint64_t next_;
  uint32_t count_ = 0;
};

uint32_t PrintFormatted(const Invocation& call) {
  if (call.arguments[0] == 0) return -1;
  const std::string format = call.LoadText(call.arguments[0]);
  Printer printer(call, call.arguments[1]);
  std::string text;
  for (size_t at = 0; at < format.size(); ++at) {
    const size_t last =
        format[at] == '%' ? format.find_first_not_of("-+ #.*0123456789hlzjt", at + 1) : format.npos;
    text += last == format.npos ? format.substr(at, 1)
                                : printer.Format(format.substr(at, last + 1 - at));
    if (last != format.npos) at = last;
  }
  std::string& printed = call.access.warp.observer.printed;
  if (printed.size() < kMostPrinted) printed += text;
  return printer.count();
}

uint32_t FailAssertion(const Invocation& call) {
  const Access& access = call.access;
  Stop stop = {Ending::kFailedAssertion, "", access.warp.PositionOf(access.op, access.lane)};
  stop.at.file = call.LoadText(call.arguments[1]);
  stop.at.line = call.arguments[2];
  const std::string claim = call.LoadText(call.arguments[0]);
  const auto listed = [](const Sides& id) {
    return "[" + std::to_string(id[0]) + "," + std::to_string(id[1]) + "," + std::to_string(id[2]) +
           "]";
  };
  stop.reason = "a thread failed the assertion `" + claim + "`";
  stop.complaint = stop.at.file + ":" + std::to_string(stop.at.line) + ": " +
                   call.LoadText(call.arguments[3]) + ": block: " + listed(stop.at.block) +
                   ", thread: " + listed(stop.at.thread) + " Assertion `" + claim + "` failed.\n";
  throw Stop(stop);
}

uint32_t SetCondition(const Invocation& call) {
  call.access.warp.block.cluster.grid.device->SetCondition(call.arguments[0], call.arguments[1]);
  return 0;
}

constexpr BuiltIn kBuiltIns[] = {
    {"vprintf", 2, PrintFormatted},
    {"__assertfail", 5, FailAssertion},
    {"cudaGraphSetConditional", 2, SetCondition},
};

struct Site {
  const BuiltIn* function;
  std::vector<Frame::Bytes> results;
  std::vector<Frame::Bytes> arguments;
};

// Slot 0 has the start of the caller's frame.
const Op* RunBuiltIn(Warp& warp, const Op* op) {
  const Site& site = op->details<Site>();
  ForEachLane(warp.active, [&](int lane) {
    std::byte* const frame = warp.LocalOf(lane) + warp.At<uint64_t>(op->slots[0])[lane];
    Invocation call = {{warp, op, lane, ptx::Space::kGeneric, op->kind}};
    for (const auto [offset, size] : site.arguments) {
      std::memcpy(&call.arguments.emplace_back(), frame + offset, std::min(size, 8U));
    }
    const uint64_t result = site.function->run(call);
    for (const auto [offset, size] : site.results)
      std::memcpy(frame + offset, &result, std::min(size, 8U));
    warp.extra_steps += 64;
  });
  return op + 1;
}

}  // namespace

void DecodeBuiltIn(Decoder& d, std::string_view name, std::span<const Frame::Bytes> results,
                   std::span<const Frame::Bytes> arguments) {
  const auto* function = std::ranges::find(kBuiltIns, name, &BuiltIn::name);
  if (function == std::end(kBuiltIns) || function->argument_count != arguments.size()) {
    d.program.written.anything = true;
    throw Refusal{"the virtual device has no function `" + std::string(name) + "`, which it calls"};
  }
  d.program.needs_one_host_thread |= function->run != FailAssertion;
  const uint32_t kind = d.IndexOf({AccessKind::Mode::kRead});
  Op& op = d.Emit(RunBuiltIn, {d.FrameBase()});
  op.kind = kind;
  op.more = d.Keep(
      Site{function, {results.begin(), results.end()}, {arguments.begin(), arguments.end()}});
}

}  // namespace racecheck::execute
