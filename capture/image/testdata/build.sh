#!/bin/bash
# Wraps sample.cu in each container that the vendors' tools write.
# Usage: build.sh cuda NVCC SOURCE FOLDER, or build.sh hip HIPCC SOURCE FOLDER
set -euo pipefail
compiler=$2
source=$(realpath "$3")
cd "$4"

if [[ $1 == hip ]]; then
  "$compiler" -x hip --offload-arch=gfx90a --offload-arch=gfx1030 --cuda-device-only -nogpulib \
    -nogpuinc -O1 -c "$source" -o sample.bundle
  exit
fi

tools=$(dirname "$compiler")
"$compiler" -arch=sm_90 -ptx "$source" -o sample.ptx
"$tools/ptxas" -arch=sm_90 sample.ptx -o sample.cubin
images=("--image3=kind=elf,sm=90,file=sample.cubin")
for sm in 80 90a 90 100; do
  sed "s/^.target .*/.target sm_$sm/" sample.ptx >"$sm.ptx"
  images+=("--image3=kind=ptx,sm=$sm,file=$sm.ptx")
done
"$tools/fatbinary" --create=plain.fatbin --compress=false "${images[@]}"
"$tools/fatbinary" --create=lz4.fatbin --compress-all --compress-mode=speed "${images[@]}"
"$tools/fatbinary" --create=zstd.fatbin --compress-all --compress-mode=size "${images[@]}"

# Machine code alone, which carries its PTX.
"$tools/ptxas" -arch=sm_90 -lineinfo sample.ptx -o lines.cubin
"$tools/fatbinary" --create=lines.fatbin --compress-all --image3=kind=elf,sm=90,file=lines.cubin
"$compiler" -arch=sm_90 -cubin -lineinfo "$source" -o source_lines.cubin

# Relocatable code, after the device link.
"$compiler" -arch=sm_90 -dc "$source" -o unit.o
"$compiler" -arch=sm_90 -dlink unit.o -o linked.o
ld -r unit.o linked.o -o relocatable.elf
