// Defines the InstructionSet named SET, with LANES floats a vector and the CPU features FEATURES.
#include <utility>

#include "instruction_set.h"

#define PRAGMA(text) _Pragma(#text)
#ifdef __clang__
#define BEGIN_TARGET(features) PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define END_TARGET PRAGMA(clang attribute pop)
#else
#define BEGIN_TARGET(features) PRAGMA(GCC push_options) PRAGMA(GCC target(features))
#define END_TARGET PRAGMA(GCC pop_options)
#endif

#ifdef FEATURES
#include <immintrin.h>
BEGIN_TARGET(FEATURES)
#endif

namespace {
#include "simd.h"
#include "pixel_math.h"
#include "entropy_cpu.h"
#include "resize_cpu.h"
#include "frame_cpu.h"
}  // namespace

#ifdef FEATURES
END_TARGET
#endif

const InstructionSet SET = {entropy_run, resize_band, carry_row, overlay_rows};
