#!/usr/bin/env bash
# Builds Bochs 3.0 for the tests of AMX, in its unpacked source folder. It needs g++ and make.
set -euo pipefail
cd "$1"

# That version departs from Intel's manual in three ways. Its signed bytes are not sign-extended,
sed -i -E 's/Bit32s\(([xy]byte\[[0-3]\])\)/Bit32s(Bit8s(\1))/g' cpu/avx/amx.cc
# it knows `sttilecfg` only with the bit VEX.W set,
sed -i '/BX_IA_STTILECFG/s/ATTR_VEX_W1/ATTR_VEX_W0/' cpu/decoder/fetchdecode_opmap_avx.cc
# and that instruction stores each tile's height in the place of its width.
sed -i -E '/tilecfg.vmm16u\(8\+n\) +=/s/\.rows/.bytes_per_row/; /tilecfg.vmmubyte\(48\+n\) +=/s/\.bytes_per_row/.rows/' cpu/xsave.cc

CXXFLAGS="${CXXFLAGS:--O1}" sh configure --with-nogui --disable-plugins --disable-docbook --disable-readline \
    --enable-x86-64 --enable-avx --enable-evex --enable-amx --enable-vmx=2 --enable-pci
make bochs
