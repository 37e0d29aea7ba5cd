// proto3 parsers refuse a whole message for one string that is not UTF-8, and file names, thread
// names and keys made from handles need not be.
#pragma once

#include <string>
#include <string_view>

namespace racecheck::capture {

// Appends `text`, spelling each byte that is not part of a valid sequence as \xNN, so that keys
// which differ in such bytes still differ.
void AppendAsUtf8(std::string_view text, std::string& out);

}  // namespace racecheck::capture
