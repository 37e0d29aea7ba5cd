// A name from a trace may hold anything. A hidden character is one that a terminal obeys, that
// reorders or hides the text around it, or that XML forbids.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace racecheck::report {

// Writes hidden characters, and bytes that are not UTF-8, as C escapes. So a name stays on one line
// and stays text.
std::string Printable(std::string_view text);

// The columns that Printable(text) takes on a terminal.
size_t Width(std::string_view text);

// Writes the hidden characters that JSON allows in a string as \u escapes, which read back the
// same. Bytes that are not UTF-8 become U+FFFD.
std::string PrintableJson(std::string_view json);

// Printable, and with the characters that mean something to XML or HTML as entities.
std::string Markup(std::string_view text);
// The same for lines that are Printable already.
std::string MarkupLines(std::string_view lines);

}  // namespace racecheck::report
