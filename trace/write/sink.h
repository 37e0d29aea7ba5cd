// Where a writer's bytes go.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <system_error>

namespace racecheck::trace {

// Takes all the bytes, or says why it could not.
using Sink = std::function<std::error_code(std::string_view bytes)>;

// The caller keeps the descriptor, and closes it. A closed pipe or a file size limit is an error
// like any other: neither SIGPIPE nor SIGXFSZ reaches the process.
Sink DescriptorSink(int descriptor);

// Appends to `bytes`, which must outlive the sink.
Sink StringSink(std::string& bytes);

}  // namespace racecheck::trace
