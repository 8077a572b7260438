#ifdef __x86_64__
#define SET kAvx512
#define LANES 16
#define FEATURES "avx512f,avx512dq,avx512bw,avx512vl,fma"
#define USE_AVX512
#include "compile_kernels.h"
#endif
