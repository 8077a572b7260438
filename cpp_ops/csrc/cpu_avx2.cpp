#ifdef __x86_64__
#define SET kAvx2
#define LANES 8
#define FEATURES "avx2,fma"
#define USE_AVX2
#include "compile_kernels.h"
#endif
