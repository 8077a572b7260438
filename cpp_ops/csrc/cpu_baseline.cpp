// NEON on Arm and SSE2 on x86-64. Tests set LANES to 16 to run AVX-512's tiling on any processor.
#define SET kBaseline
#ifndef LANES
#define LANES 4
#endif
#include "compile_kernels.h"
