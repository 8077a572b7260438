// One argument block for each kernel, the same on the CPU and the GPU. arguments.py mirrors them.
#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned long long u64;

constexpr int kMaxClasses = 255;
constexpr int kInvalidLabel = 255;  // a pixel that a NaN or infinite logit reaches

// Consecutive output rows that lie between the same two rows of logits.
struct RowRun {
    int first_row, rows;
    int top, bottom;
    float weight, weight_step;  // of `bottom`: at the first row, and its growth a row
};

struct EntropyArgs {
    const float* logits;  // classes x in_height x in_width
    const int* left;      // by output column, padded to whole vectors; so are the next two
    const int* right;
    const float* right_weight;
    const RowRun* runs;
    u8* labels;     // height x width
    void* entropy;  // height x width: float on the CPU, 16-bit fixed point on the GPU
    int classes, in_height, in_width, height, width;
    float inverse_log2_classes;
};

// A separable filter. Output index i reads `taps` inputs from start[i], by weights[i * taps ...].
struct ResizeArgs {
    const u8* source;  // in_height x in_width x 3
    const int* row_start;
    const float* row_weights;
    const int* column_start;
    const float* column_weights;
    float* scratch;  // height x in_width x 3; GPU only
    u8* resized;     // height x width x 3
    int in_width, height, width, row_taps, column_taps;
};

struct ColourArgs {
    const u8 *y, *u, *v;  // the planes of 4:2:0, of an even size
    u8* rgb;
    int height, width, luma_stride, chroma_stride;
    float black, luma_gain, red_v, green_u, green_v, blue_u;
};

struct OverlayArgs {
    const u8* picture;  // panel_height x panel_width x 3
    const u8* labels;   // height x width
    const void* entropy;
    const int* row_of;     // the map row under each panel row
    const int* column_of;  // the map column under each panel column
    const unsigned* colours;  // 0xBBGGRR: 256 by label, then 256 by entropy level
    u8* canvas;            // YUV 4:2:0 planes, canvas_height x 2 * panel_width
    int width, panel_height, panel_width, canvas_height;
};

// totals[slot] is 256 pixel counts by label, then the entropy sum in units of 1 / 65535.
// Threads spread over the slots so that their additions rarely collide.
constexpr int kSlots = 16;
constexpr int kSlotSize = 257;

struct StatisticsArgs {
    const u8* labels;
    const void* entropy;
    u64* totals;
    int height, width;
};
