#include "checker/report/json.h"

#include <rapidjson/prettywriter.h>
#include <rapidjson/stringbuffer.h>

#include "google/protobuf/descriptor.h"
#include "google/protobuf/message.h"

namespace racecheck::report {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using Writer = rapidjson::PrettyWriter<rapidjson::StringBuffer>;

void WriteObject(const Message& message, Writer& out);

// libprotobuf's own printer would quote every 64-bit number. `index` is -1 for a single value.
void WriteValue(const Message& m, const FieldDescriptor* f, int index, Writer& out) {
  const google::protobuf::Reflection& r = *m.GetReflection();
  const bool single = index < 0;
  switch (f->cpp_type()) {
    case FieldDescriptor::CPPTYPE_BOOL:
      out.Bool(single ? r.GetBool(m, f) : r.GetRepeatedBool(m, f, index));
      break;
    case FieldDescriptor::CPPTYPE_UINT32:
      out.Uint(single ? r.GetUInt32(m, f) : r.GetRepeatedUInt32(m, f, index));
      break;
    case FieldDescriptor::CPPTYPE_UINT64:
      out.Uint64(single ? r.GetUInt64(m, f) : r.GetRepeatedUInt64(m, f, index));
      break;
    case FieldDescriptor::CPPTYPE_INT64:
      out.Int64(single ? r.GetInt64(m, f) : r.GetRepeatedInt64(m, f, index));
      break;
    case FieldDescriptor::CPPTYPE_STRING: {
      const std::string text = single ? r.GetString(m, f) : r.GetRepeatedString(m, f, index);
      out.String(text.data(), static_cast<rapidjson::SizeType>(text.size()));
      break;
    }
    case FieldDescriptor::CPPTYPE_MESSAGE:
      WriteObject(single ? r.GetMessage(m, f) : r.GetRepeatedMessage(m, f, index), out);
      break;
    default:  // report.proto has no other types, which a test checks.
      out.Null();
  }
}

void WriteObject(const Message& message, Writer& out) {
  const google::protobuf::Descriptor& type = *message.GetDescriptor();
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  out.StartObject();
  for (int i = 0; i < type.field_count(); ++i) {
    const FieldDescriptor* field = type.field(i);
    if (field->has_presence() && !reflection.HasField(message, field)) continue;
    out.Key(field->name().c_str());
    if (!field->is_repeated()) {
      WriteValue(message, field, -1, out);
      continue;
    }
    out.StartArray();
    for (int j = 0; j < reflection.FieldSize(message, field); ++j)
      WriteValue(message, field, j, out);
    out.EndArray();
  }
  out.EndObject();
}

}  // namespace

std::string ToJson(const Message& message) {
  rapidjson::StringBuffer buffer;
  Writer out(buffer);
  out.SetIndent(' ', 2);
  WriteObject(message, out);
  return std::string(buffer.GetString(), buffer.GetSize()) + "\n";
}

}  // namespace racecheck::report
