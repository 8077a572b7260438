// The CPU kernels as compiled for one instruction set.
#pragma once

#include "arguments.h"

constexpr int kBandRows = 16;  // that the resize takes at a time: the lanes of the widest vector

struct InstructionSet {
    void (*entropy_run)(const EntropyArgs&, int);
    void (*resize_band)(ResizeArgs, int, float*);
    void (*carry_row)(const CarryArgs&, int);
    void (*overlay_rows)(OverlayArgs, int);
};

extern const InstructionSet kBaseline, kAvx2, kAvx512;
