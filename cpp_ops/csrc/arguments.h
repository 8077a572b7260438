// One argument block for each kernel, the same on the CPU and the GPU. arguments.py mirrors them.
#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned long long u64;

constexpr int kMaxClasses = 255;
constexpr int kInvalidLabel = 255;  // a pixel that is hidden, or that a NaN or infinite logit reaches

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
    const u8* hidden;  // null; or height x width and a spare vector, 1 where there is no scene
    u8* labels;        // height x width
    void* entropy;     // height x width: float on the CPU, 16-bit fixed point on the GPU
    u64* totals;       // CPU only: null, or kSlotSize values that the maps' counts are added to
    int classes, in_height, in_width, height, width;
    float inverse_log2_classes;
};

// One plane of a frame, and the separable filter that resizes it. Output index i reads `taps`
// inputs from start[i], by weights[i * taps ...].
struct Plane {
    const u8* bytes;  // from the first column that is read
    const int* row_start;
    const float* row_weights;
    const int* column_start;
    const float* column_weights;
    int stride, length;  // in bytes: from row to row, and how much of a row is read
    int channels;        // which take turns along a row
    int row_taps, column_taps;
    int offset;  // of its part in a line, which holds one filtered row of every plane
};

// The planes hold three channels between them: RGB; Y, U and V; or Y, and U with V.
struct ResizeArgs {
    Plane planes[3];
    float* lines;  // height x line_length; GPU only
    u8* resized;   // height x width x 3, RGB
    int plane_count, line_length, height, width;
    float black, luma_gain, red_v, green_u, green_v, blue_u;  // for YUV
};

// Moves the last frame's logits to where things are now, and blends this frame's own into them.
struct CarryArgs {
    const float* earlier;  // classes x height x width, and so is `logits`
    const float* motion;   // height x width x 3: the cell's x and y in `earlier`, and that one's weight
    float* logits;         // read only where the weight is below 1
    int classes, height, width;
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

// GPU only. totals[slot] is 256 pixel counts by label, then the entropy sum in units of 1 / 65535.
// Threads spread over the slots so that their additions rarely collide.
constexpr int kSlots = 16;
constexpr int kSlotSize = 257;

struct StatisticsArgs {
    const u8* labels;
    const void* entropy;
    u64* totals;
    int height, width;
};
