// The CUDA kernels. Threads never talk to each other, so the same source also runs on the host.
// Blocks are one row high: blockIdx.y is the row, or the run of rows, and x runs along it.
#include "arguments.h"

#define PIXEL_FN __device__ __forceinline__

PIXEL_FN float maximum(float a, float b) { return fmaxf(a, b); }
PIXEL_FN float minimum(float a, float b) { return fminf(a, b); }
PIXEL_FN float exp2_of(float x) { return exp2f(x); }
PIXEL_FN float log2_of(float x) { return log2f(x); }

#include "pixel_math.h"

constexpr int kRunRows = 9;     // the most rows in a RowRun; they live in registers
constexpr int kColumnRows = 32;  // rows that one thread of `statistics` adds up

PIXEL_FN int thread_x() { return blockIdx.x * blockDim.x + threadIdx.x; }

// A thread owns one column of a run, so four loads a class serve all its rows. The logits are read
// twice, for the maximum and then for the sums; they are small enough to stay in cache.
extern "C" __global__ void entropy(const EntropyArgs a) {
    const int x = thread_x();
    if (x >= a.width) return;
    const RowRun run = a.runs[blockIdx.y];
    const int left = a.left[x], right = a.right[x], plane_size = a.in_height * a.in_width;
    const float right_weight = a.right_weight[x];
    const auto across = [&](int c, int y) {
        const float* line = a.logits + c * plane_size + y * a.in_width;
        return mix(__ldg(line + left), __ldg(line + right), right_weight);
    };
    float weight[kRunRows];
#pragma unroll
    for (int row = 0; row < kRunRows; ++row) weight[row] = run.weight + row * run.weight_step;

    Winner<float> winner[kRunRows];
    float poison = 0.f;
    for (int c = 0; c < a.classes; ++c) {
        const float top = across(c, run.top), bottom = across(c, run.bottom);
        poison += poison_of(bottom - top);
#pragma unroll
        for (int row = 0; row < kRunRows; ++row) winner[row].offer(mix(top, bottom, weight[row]), c);
    }

    Moments<float> moments[kRunRows];
    for (int c = 0; c < a.classes; ++c) {
        const float top = across(c, run.top), bottom = across(c, run.bottom);
#pragma unroll
        for (int row = 0; row < kRunRows; ++row)
            moments[row].add(gap_of(mix(top, bottom, weight[row]), winner[row].logit));
    }

#pragma unroll
    for (int row = 0; row < kRunRows; ++row) {
        if (row >= run.rows) break;
        const int at = (run.first_row + row) * a.width + x;
        const bool hidden = a.hidden && a.hidden[at];
        a.labels[at] = hidden ? kInvalidLabel : u8(checked_label(winner[row].label, poison));
        static_cast<u16*>(a.entropy)[at] =
            hidden ? 0 : fixed_point(checked_entropy(moments[row].entropy(a.inverse_log2_classes), poison));
    }
}

// A thread owns one value of a line. The loops over planes are unrolled, as an index that is
// known only at run time would move the arguments out of constant memory.
extern "C" __global__ void resize_rows(const ResizeArgs a) {
    const int y = blockIdx.y;
#pragma unroll
    for (int p = 0; p < 3; ++p) {
        const Plane& plane = a.planes[p];
        const int i = thread_x() - plane.offset;
        if (p >= a.plane_count || i < 0 || i >= plane.length) continue;
        const u8* source = plane.bytes + plane.row_start[y] * plane.stride + i;
        const float* weights = plane.row_weights + y * plane.row_taps;
        float sum = 0.f;
        for (int k = 0; k < plane.row_taps; ++k) sum += weights[k] * source[k * plane.stride];
        a.lines[y * a.line_length + thread_x()] = sum;
    }
}

PIXEL_FN float filtered_across(const Plane& plane, int channel, const float* line, int x) {
    const float* inputs = line + plane.offset + plane.column_start[x] * plane.channels + channel;
    const float* weights = plane.column_weights + x * plane.column_taps;
    float sum = 0.f;
    for (int k = 0; k < plane.column_taps; ++k) sum += weights[k] * inputs[k * plane.channels];
    return sum;
}

// A thread owns one pixel.
extern "C" __global__ void resize_columns(const ResizeArgs a) {
    const int x = thread_x(), y = blockIdx.y;
    if (x >= a.width) return;
    const float* line = a.lines + y * a.line_length;
    float pixel[3];
#pragma unroll
    for (int k = 0; k < 3; ++k)
        pixel[k] = a.plane_count == 1   ? filtered_across(a.planes[0], k, line, x)
                   : k < a.plane_count ? filtered_across(a.planes[k], 0, line, x)
                                       : filtered_across(a.planes[1], 1, line, x);
    to_rgb_levels(a, pixel);
    for (int k = 0; k < 3; ++k) a.resized[(y * a.width + x) * 3 + k] = u8(pixel[k]);
}

extern "C" __global__ void carry(const CarryArgs a) {
    if (thread_x() < a.width) carry_cell(a, blockIdx.y, thread_x());
}

extern "C" __global__ void overlay(const OverlayArgs a) {
    const int x = 2 * thread_x();
    if (x < a.panel_width) draw_overlay_block<u16, 2>(a, 2 * blockIdx.y, x);
}

// A thread walks down a column and touches the counts only where the label changes.
// The sums are integers, so their order cannot change the result.
extern "C" __global__ void statistics(const StatisticsArgs a) {
    const int x = thread_x(), first_row = blockIdx.y * kColumnRows;
    if (x >= a.width) return;
    u64* totals = a.totals + (x + blockIdx.y) % kSlots * kSlotSize;
    int label = a.labels[first_row * a.width + x];
    unsigned count = 0, entropy_sum = 0;
    for (int y = first_row; y < first_row + kColumnRows && y < a.height; ++y) {
        const int at = y * a.width + x;
        if (a.labels[at] != label) {
            atomicAdd(totals + label, u64(count));
            label = a.labels[at], count = 0;
        }
        ++count;
        entropy_sum += static_cast<const u16*>(a.entropy)[at];
    }
    atomicAdd(totals + label, u64(count));
    atomicAdd(totals + kSlotSize - 1, u64(entropy_sum));
}
