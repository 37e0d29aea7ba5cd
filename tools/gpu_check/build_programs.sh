#!/usr/bin/env bash
# Usage: build_programs.sh CUDA_HOME BUNDLE
# Compiles the bundle's CUDA programs, from the repository's root. They hold PTX alone, which any
# driver of this toolkit's generation can compile for its GPU.
set -euo pipefail
cuda=$1 bundle=$2
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT

# Cases that need the same are built as one program, named after that need. A machine without NCCL,
# say, then loses only the cases that use it.
declare -A members flags
for source in tests/programs/{.,host,kernels,libraries,processes}/*.cu; do
  extra=$(sed -n 's|^// nvcc: ||p' "$source")
  architecture=75
  if grep --quiet -e griddepcontrol -e cudaGridDependencySynchronize -e __block_size__ \
    -e sm_90 "$source"; then architecture=90; fi
  group=cases_$architecture${extra//[^a-z]/_}
  # What a kernel without PTX may reach depends on what else its program holds.
  if [[ $extra == *-code=* ]]; then group=cases_${architecture}_$(basename "$source" .cu); fi
  members[$group]+=" $source"
  flags[$group]="-arch=compute_$architecture $extra"
  cp "$source" "$bundle/cases"
  echo "$(basename "$source" .cu) $group" >>"$bundle/cases/programs.txt"
done

compile() {
  "$cuda/bin/nvcc" -g -I. -Itests/programs -L"$cuda/lib64/stubs" "${@:2}" -o "$bundle/programs/$1"
}

for group in "${!members[@]}"; do
  read -ra sources <<<"${members[$group]}"
  read -ra options <<<"${flags[$group]}"
  tests/programs/combine.sh "${sources[@]}" >"$scratch/$group.cu"
  compile "$group" "$scratch/$group.cu" -cudart shared "${options[@]}"
done
compile static_cudart tests/programs/missing_event_wait.cu -arch=compute_75 -cudart static
compile timing tools/gpu_check/timing.cu -arch=compute_75 -cudart shared -O2 -std=c++17
