#include "trace/inspect/print.h"

#include <array>
#include <memory>
#include <string>

#include "absl/strings/str_cat.h"
#include "common/status.h"
#include "google/protobuf/stubs/logging.h"
#include "google/protobuf/text_format.h"
#include "trace/trace.pb.h"

namespace racecheck::trace {
namespace {

namespace protobuf = google::protobuf;

class LinePrinter {
 public:
  LinePrinter() {
    printer_.SetSingleLineMode(true);
    printer_.SetUseShortRepeatedPrimitives(true);
    printer_.SetHideUnknownFields(true);
  }

  // Null if the payload is malformed. Valid until the next field of that number.
  protobuf::Message* Parse(const Field& field) {
    std::unique_ptr<protobuf::Message>& message = messages_[field.number];
    if (!message) {
      message.reset(protobuf::MessageFactory::generated_factory()
                        ->GetPrototype(TypeOf(field.number).message_type())
                        ->New());
    }
    const protobuf::LogSilencer quiet;
    const int size = static_cast<int>(field.payload.size());
    return message->ParseFromArray(field.payload.data(), size) ? message.get() : nullptr;
  }

  std::string Lines(uint32_t number, protobuf::Message& message) const {
    if (number != v1::Trace::kGraphFieldNumber) return Line(TypeOf(number).name(), message);
    protobuf::RepeatedPtrField<v1::Op> ops;
    ops.Swap(static_cast<v1::Graph&>(message).mutable_op());
    std::string lines = absl::StrCat("graph { ", Body(message));
    lines.back() = '\n';
    for (const v1::Op& op : ops) absl::StrAppend(&lines, "  ", Line("op", op));
    return lines + "}\n";
  }

 private:
  static const protobuf::FieldDescriptor& TypeOf(uint32_t number) {
    return *v1::Trace::descriptor()->FindFieldByNumber(static_cast<int>(number));
  }

  std::string Body(const protobuf::Message& message) const {
    std::string body;
    printer_.PrintToString(message, &body);
    return body;
  }

  std::string Line(const std::string& name, const protobuf::Message& message) const {
    return absl::StrCat(name, " { ", Body(message), "}\n");
  }

  protobuf::TextFormat::Printer printer_;
  std::array<std::unique_ptr<protobuf::Message>, v1::Trace::kFooterFieldNumber + 1> messages_;
};

bool EndsEarly(const Input& input) {
  const absl::StatusOr<std::unique_ptr<FieldSource>> source = input.Open();
  if (!source.ok()) return false;
  for (Field field; (*source)->Next(field);) {
  }
  return (*source)->ended_early();
}

absl::Status Print(const Input& input, const std::function<bool(std::string_view)>& write) {
  ASSIGN_OR_RETURN(const std::unique_ptr<FieldSource> opened, input.Open());
  FieldSource& source = *opened;
  LinePrinter printer;
  // Text shows a cut as `streamed` with no footer. So a file that is not `streamed` is first read
  // to its end, and the footer is held back until the end is known to be sound.
  v1::Header cut_header;
  cut_header.set_streamed(true);
  std::string footer;
  bool first = true;
  bool streamed = false;
  for (Field field; source.Next(field); first = false) {
    protobuf::Message* message = printer.Parse(field);
    if (message == nullptr) {
      return InvalidInput(source.Describe(field.place),
                          ": the bytes are malformed, or a string is not UTF-8");
    }
    if (first) {
      auto* header = field.number == v1::Trace::kHeaderFieldNumber
                         ? static_cast<v1::Header*>(message)
                         : nullptr;
      streamed = (header != nullptr && header->streamed()) || EndsEarly(input);
      if (header != nullptr) header->set_streamed(streamed);
      if (header == nullptr && streamed)
        write(printer.Lines(v1::Trace::kHeaderFieldNumber, cut_header));
    }
    if (field.number == v1::Trace::kFooterFieldNumber) {
      footer += printer.Lines(field.number, *message);
    } else if (!write(printer.Lines(field.number, *message))) {
      return absl::OkStatus();
    }
  }
  RETURN_IF_ERROR(source.status());
  const bool cut = source.ended_early() || (streamed && footer.empty());
  write(cut ? "# The trace is cut short here.\n" : footer);
  return absl::OkStatus();
}

}  // namespace

absl::Status PrintText(const Input& input, const std::function<bool(std::string_view)>& write) {
  const absl::Status status = Print(input, write);
  return status.ok()
             ? status
             : absl::Status(status.code(), absl::StrCat(input.name(), ": ", status.message()));
}

}  // namespace racecheck::trace
