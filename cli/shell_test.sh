#!/usr/bin/env bash
# Flags, help, output, dump and stats, through the shipped binary.
set -uo pipefail

racecheck=$PWD/cli/racecheck
cp trace/testdata/version_1.trace "$TEST_TMPDIR/run.trace"
cp trace/testdata/version_1.txtpb "$TEST_TMPDIR/run.txtpb"
cd "$TEST_TMPDIR" || exit
failures=0

check() {
  "$@" || {
    echo "line ${BASH_LINENO[-2]}: failed: $*"
    ((++failures))
  }
}

contains() { [[ $1 == *"$2"* ]]; }

# prints TEXT ARGUMENT...
prints() {
  local out
  out=$("$racecheck" "${@:2}")
  check test $? = 0
  check contains "$out" "$1"
}

# refuses TEXT ARGUMENT...: exit 2, and one line on standard error.
refuses() {
  "$racecheck" "${@:2}" >"${sink:-/dev/null}" 2>error
  check test $? = 2
  check test "$(wc -l <error)" = 1
  check contains "$(<error)" "$1"
}

prints "(trace format 3)" --version
prints "Exit codes" --help
prints "racecheck dump run.trace" dump --help
prints "Usage: racecheck stats" help stats
refuses "no trace was given"
refuses "no trace was given" dump
refuses 'unknown command "dupm"; did you mean dump?' dupm run.trace
refuses "unknown flag --ouptut; did you mean --output?" dump --ouptut=x run.trace
refuses "unknown flag -o; did you mean --output?" dump -o x run.trace
refuses "see \`racecheck dump --help\`" dump --zebra run.trace
refuses "--output needs a value" dump run.trace --output
refuses "--help: No such file" dump -- --help
refuses 'a\nb: No such file' stats $'a\nb'

prints "$(<run.txtpb)" dump run.trace
prints "$(<run.txtpb)" dump - <run.trace
prints "$(<run.txtpb)" dump - < <(gzip <run.trace)
prints "$(<run.txtpb)" dump --output=/dev/stdout <(cat run.trace)
prints "ops       9, and 2 run by graphs" stats run.trace
prints "22 ops in 2 files" stats run.trace run.txtpb
prints "cut short" stats - < <(head -c 400 run.trace | "$racecheck" dump -)
prints 'a\x1b[31m\xc2\x9b' stats - <<<'op { name: "a\033[31m\302\233" }'
prints "queue: 7" dump - <<<"op { queue: 7 }"
refuses "<stdin>: op 0 at line 1: queue 7" stats - <<<"op { queue: 7 }"

# An output file appears whole or not at all, and keeps its links and its mode.
mkdir out
echo old >out/file
chmod 600 out/file
ln -s file out/link
refuses "line 2" dump --output out/link - <<<$'op {}\nnonsense'
check test ! -e out/file
echo old >out/file
chmod 600 out/file
check "$racecheck" dump run.trace --output out/link
check cmp out/file run.txtpb
check test -L out/link
check test "$(stat -c %a out/file)" = 600
(ulimit -f 1 && exec "$racecheck" dump run.trace --output=out/large) 2>error
check test $? = 2
check contains "$(<error)" "File too large"
check test "$(ls -A out)" = $'file\nlink'
refuses "would replace the input" dump --output=run.trace ./run.trace
refuses "would replace the input" dump --output=out/file out
refuses "cannot write absent/x: No such file" dump --output=absent/x run.trace
refuses "cannot write out: Is a directory" dump --output=out run.trace
sink=/dev/full refuses "cannot write standard output: No space left" dump run.trace

mkfifo fifo
"$racecheck" dump --output=fifo run.trace &
check cmp fifo run.txtpb
check wait $!

# A reader that has seen enough is not worth a message.
seq -f 'op { id: %.0f }' 50000 >long.txtpb
"$racecheck" dump long.txtpb 2>error | head -n 1 >/dev/null
check test "${PIPESTATUS[0]}" = 2
check test ! -s error

((failures == 0))
