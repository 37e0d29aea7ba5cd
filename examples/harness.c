// Records two streams in memory and checks them, first without a wait and then with it. Needs C99.
#include <stdio.h>
#include <string.h>

#include "racecheck/c/check.h"
#include "racecheck/c/recorder.h"

static const racecheck_report* RecordAndCheck(bool waits) {
  racecheck_recorder* r = racecheck_recorder_new(&(racecheck_recorder_options){.in_memory = true});
  const racecheck_queue_id copy = racecheck_add_queue(r, "copy", 0);
  const racecheck_queue_id compute = racecheck_add_queue(r, "compute", 0);
  const racecheck_event_id arrived = racecheck_new_event(r);
  const racecheck_buffer buffer = {.name = "x", .size_bytes = 4096};
  const racecheck_buffer_id x = racecheck_add_buffer(r, &buffer);
  const racecheck_access write = {.mode = RACECHECK_WRITE, .buffer = x, .size_bytes = 4096};
  const racecheck_access read = {.mode = RACECHECK_READ, .buffer = x, .size_bytes = 4096};

  racecheck_record(r, &(racecheck_op){.site = RACECHECK_SITE("upload"),
                                      .queue = copy,
                                      .accesses = &write,
                                      .access_count = 1,
                                      .record_event = arrived});
  racecheck_record(r, &(racecheck_op){.site = RACECHECK_SITE("gemm"),
                                      .queue = compute,
                                      .accesses = &read,
                                      .access_count = 1,
                                      .wait_event = waits ? arrived : 0});

  size_t size;
  const void* bytes = racecheck_recorder_bytes(r, &size);
  const racecheck_report* report = racecheck_check_bytes(bytes, size, NULL);
  racecheck_recorder_free(r);
  return report;
}

int main(void) {
  const racecheck_report* hasty = RecordAndCheck(false);
  const racecheck_report* careful = RecordAndCheck(true);
  printf("Without the wait:\n%s\nWith it:\n%s", hasty->text, careful->text);
  const bool as_expected = hasty->verdict == RACECHECK_FINDINGS &&
                           strcmp(hasty->findings[0].kind, "read-write") == 0 &&
                           careful->verdict == RACECHECK_CLEAN;
  racecheck_report_free(hasty);
  racecheck_report_free(careful);
  return as_expected ? 0 : 1;
}
