// The library's C interface: picks an instruction set and spreads a kernel's items over threads.
#include <atomic>
#include <memory>

#include "helpers.h"
#include "instruction_set.h"

namespace {

#ifdef __x86_64__
const InstructionSet* const kSets[] = {&kBaseline, &kAvx2, &kAvx512};
#else
const InstructionSet* const kSets[] = {&kBaseline};
#endif

// Calls work(item, scratch) for each item. Threads take `batch` items at a time, as cost varies.
template <class Work>
void in_parallel(int items, int batch, int threads, long scratch_floats, Work work) {
    std::atomic<int> next{0};
    const auto drain = [&] {
        const std::unique_ptr<float[]> scratch(new float[scratch_floats]);
        for (int begin; (begin = next.fetch_add(batch)) < items;)
            for (int item = begin; item < begin + batch && item < items; ++item) work(item, scratch.get());
    };
    const int helpers = std::min(threads - 1, (items - 1) / batch);
    helpers > 0 ? Helpers::shared().run(drain, helpers) : drain();
}

}  // namespace

extern "C" {

// The index of the widest set that this processor runs: baseline, AVX2 or AVX-512.
int widest_instruction_set() {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl"))
        return 2;
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return 1;
#endif
    return 0;
}

void entropy(const EntropyArgs* a, int runs, int set, int threads) {
    in_parallel(runs, 1, threads, 0, [&](int run, float*) { kSets[set]->entropy_run(*a, run); });
}

void resize(const ResizeArgs* a, int rows, int set, int threads) {
    const int bands = (rows + kBandRows - 1) / kBandRows;
    const long floats = kBandRows * (a->line_length + 1L);
    in_parallel(bands, 1, threads, floats, [&](int band, float* scratch) { kSets[set]->resize_band(*a, band, scratch); });
}

void carry(const CarryArgs* a, int rows, int set, int threads) {
    in_parallel(rows, 8, threads, 0, [&](int y, float*) { kSets[set]->carry_row(*a, y); });
}

void overlay(const OverlayArgs* a, int pairs, int set, int threads) {
    in_parallel(pairs, 16, threads, 0, [&](int pair, float*) { kSets[set]->overlay_rows(*a, pair); });
}

}  // extern "C"
