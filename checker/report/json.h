// A report, or an explanation, as JSON under the field names of report.proto. Numbers are numbers,
// lists are always there, and an optional field that is not set is left out.
#pragma once

#include <string>

namespace google::protobuf {
class Message;
}

namespace racecheck::report {

std::string ToJson(const google::protobuf::Message& message);

}  // namespace racecheck::report
