#!/usr/bin/env bash
# Usage: combine.sh SOURCE...
# Prints one source file that holds all the programs, and runs the one that its first argument
# names. Most of a GPU compiler's time goes into headers, so this builds ten times faster.
set -euo pipefail

echo '#include <string>'
grep --no-filename '^#include' "$@" | awk '!seen[$0]++'
# Only the real main may end without a return.
echo '#define main NotMain(); void Main'
for source; do
  name=$(basename "${source%.*}")
  printf 'namespace %s {\n#include "%s"\n}\n' "$name" "$source"
done
cat <<'END'
#undef main
void Call(void (*run)(), int, char**) { run(); }
void Call(void (*run)(int, char**), int argc, char** argv) { run(argc, argv); }
int main(int argc, char** argv) {
  const std::string name = argc > 1 ? argv[1] : "";
END
for source; do
  name=$(basename "${source%.*}")
  echo "  if (name == \"$name\") return Call($name::Main, argc - 1, argv + 1), 0;"
done
echo '  return 2;'
echo '}'
