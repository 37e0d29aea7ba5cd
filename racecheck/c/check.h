// Checks a trace from C (C99 or later). racecheck/check.h gives each field's meaning.
//
//   const racecheck_report* report = racecheck_check_files(&path, 1, NULL);
//   if (report->verdict != RACECHECK_CLEAN) fputs(report->text, stderr);
//   racecheck_report_free(report);
//
// A check never returns NULL: bad input, a NULL argument and a lack of memory all give the verdict
// RACECHECK_INVALID. A report owns all that it points to, and no string in it is NULL. Every
// function is thread-safe.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// NOLINTBEGIN(readability-identifier-naming)

// The values are the command's exit codes.
typedef enum racecheck_verdict {
  RACECHECK_CLEAN = 0,
  RACECHECK_FINDINGS = 1,
  RACECHECK_INVALID = 2,
  RACECHECK_INCOMPLETE = 3
} racecheck_verdict;

// Zero is the default of every field. Set them by name, since later versions may add more.
typedef struct racecheck_check_options {
  bool strict;
  bool fail_on_warning;
  const char* suppressions;  // A path, or NULL.
  const char* baseline;      // A path, or NULL.
} racecheck_check_options;

typedef struct racecheck_finding_op {
  const char* name;
  const char* role;
  const char* file;
  uint32_t line;
  uint32_t process;
  uint64_t index;
} racecheck_finding_op;

typedef struct racecheck_finding {
  const char* kind;
  bool is_warning;
  const char* message;
  const racecheck_finding_op* ops;
  size_t op_count;
  uint64_t count;
  const char* buffer;
  const char* fingerprint;
} racecheck_finding;

typedef struct racecheck_report {
  racecheck_verdict verdict;
  // There are none only if everything was checked and nothing was found.
  const racecheck_finding* findings;
  size_t finding_count;
  const char* text;
  const char* json;
} racecheck_report;

// NOLINTEND(readability-identifier-naming)

// The files or folders of one job. `options` may be NULL.
__attribute__((warn_unused_result)) const racecheck_report* racecheck_check_files(
    const char* const* paths, size_t path_count, const racecheck_check_options* options);

// One trace, in binary or text, plain or compressed. `options` may be NULL.
__attribute__((warn_unused_result)) const racecheck_report* racecheck_check_bytes(
    const void* bytes, size_t size, const racecheck_check_options* options);

// Does nothing with NULL.
void racecheck_report_free(const racecheck_report* report);

#ifdef __cplusplus
}
#endif
