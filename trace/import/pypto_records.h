// Finds the records in a PyPTO log, whatever the logger put around them, and parses their syntax.
#pragma once

#include <cstddef>
#include <functional>
#include <string_view>
#include <vector>

#include "trace/import/source.h"

namespace racecheck::trace {

// A word with its {arguments}, a [list], or an atom. The views last as long as the visit.
struct Term {
  std::string_view text;  // All of it.
  std::string_view word;  // Empty for a list.
  std::vector<Term> arguments;
};

struct RecordVisitor {
  std::function<void(size_t line, const Term& record)> on_record;
  // "#trace.ltask.send: tid=1 task=5" comes as ltask.send{tid=1,task=5}.
  std::function<void(size_t line, const Term& record)> on_dotted_record;
  // A record that the logger cut off, or that lacks a segment.
  std::function<void(size_t line)> on_cut;
};

void VisitRecords(const Source& source, const RecordVisitor& visitor);

}  // namespace racecheck::trace
