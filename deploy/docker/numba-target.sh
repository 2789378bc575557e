# Numba reuses machine code only on the CPU model it was made for. Naming a family instead lets
# code compiled at build time run elsewhere: with AVX2 and FMA on x86-64, with NEON on arm64.
if grep -qsw avx2 /proc/cpuinfo; then
    export NUMBA_CPU_NAME=x86-64-v3
else
    export NUMBA_CPU_NAME=generic
fi
export NUMBA_CPU_FEATURES=
