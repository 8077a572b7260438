// The CPU kernels as compiled for one instruction set.
#pragma once

#include "arguments.h"

struct InstructionSet {
    void (*entropy_run)(const EntropyArgs&, int);
    void (*colour_rows)(ColourArgs, int, float*);
    void (*resize_row)(const ResizeArgs&, int, float*);
    void (*overlay_rows)(OverlayArgs, int);
    void (*statistics_slot)(const StatisticsArgs&, int);
};

extern const InstructionSet kBaseline, kAvx2, kAvx512;
