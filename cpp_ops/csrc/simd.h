// Vectors of LANES floats through the GCC and Clang vector extension, and the few operations on
// them that need a hint. Included inside a namespace, once for each instruction set.
#pragma once

#define PIXEL_FN inline __attribute__((always_inline))

constexpr int kLanes = LANES;
typedef float Floats __attribute__((vector_size(4 * LANES)));
typedef int Ints __attribute__((vector_size(4 * LANES)));
typedef u8 Bytes __attribute__((vector_size(LANES)));

template <class V>
PIXEL_FN V load(const void* from) {
    V value;
    __builtin_memcpy(&value, from, sizeof value);
    return value;
}

// Stores the first `lanes` lanes.
template <class T, class V>
PIXEL_FN void store(T* to, V value, int lanes) {
    if (lanes == kLanes)
        __builtin_memcpy(to, &value, sizeof value);
    else
        for (int i = 0; i < lanes; ++i) to[i] = value[i];
}

template <class V>
PIXEL_FN V maximum(V a, V b) { return a > b ? a : b; }
template <class V>
PIXEL_FN V minimum(V a, V b) { return a < b ? a : b; }

#if defined(USE_AVX512)
PIXEL_FN Floats maximum(Floats a, Floats b) { return _mm512_max_ps(a, b); }
PIXEL_FN Floats minimum(Floats a, Floats b) { return _mm512_min_ps(a, b); }
PIXEL_FN bool any(Ints mask) { return _mm512_test_epi32_mask(__m512i(mask), __m512i(mask)); }
PIXEL_FN Ints widen(const u8* from) { return Ints(_mm512_cvtepu8_epi32(load<__m128i>(from))); }
PIXEL_FN Bytes narrow(Ints value) { return Bytes(_mm512_cvtepi32_epi8(__m512i(value))); }
#elif defined(USE_AVX2)
PIXEL_FN Floats maximum(Floats a, Floats b) { return _mm256_max_ps(a, b); }
PIXEL_FN Floats minimum(Floats a, Floats b) { return _mm256_min_ps(a, b); }
PIXEL_FN bool any(Ints mask) { return _mm256_movemask_ps(__m256(mask)); }
PIXEL_FN Ints widen(const u8* from) { return Ints(_mm256_cvtepu8_epi32(_mm_loadu_si64(from))); }
PIXEL_FN Bytes narrow(Ints value) {
    const __m256i all = __m256i(value);
    const __m128i words = _mm_packus_epi32(_mm256_castsi256_si128(all), _mm256_extracti128_si256(all, 1));
    return Bytes(_mm_cvtsi128_si64(_mm_packus_epi16(words, words)));
}
#else
PIXEL_FN bool any(Ints mask) {
    u64 found = 0;
    for (int i = 0; i < kLanes / 2; ++i) found |= load<u64>(reinterpret_cast<const u8*>(&mask) + 8 * i);
    return found;
}
PIXEL_FN Ints widen(const u8* from) { return __builtin_convertvector(load<Bytes>(from), Ints); }
PIXEL_FN Bytes narrow(Ints value) { return __builtin_convertvector(value, Bytes); }
#endif

// A store of a whole cache line can go straight to memory, with no read of what was there, and
// without pushing the network's weights out of the cache.
#if defined(USE_AVX512)
PIXEL_FN bool can_stream(const float* to, long row_floats) { return reinterpret_cast<u64>(to) % 64 == 0 && row_floats % 16 == 0; }
PIXEL_FN void stream(float* to, Floats value) { _mm512_stream_ps(to, value); }
PIXEL_FN void end_streams() { _mm_sfence(); }
#else
PIXEL_FN bool can_stream(const float*, long) { return false; }
PIXEL_FN void stream(float* to, Floats value) { store(to, value, kLanes); }
PIXEL_FN void end_streams() {}
#endif

PIXEL_FN Floats to_floats(Ints value) { return __builtin_convertvector(value, Floats); }
PIXEL_FN Ints to_ints(Floats value) { return __builtin_convertvector(value, Ints); }
PIXEL_FN Bytes to_bytes(Floats value) { return narrow(to_ints(value)); }

// Stores the first `count` lanes, each 0xBBGGRR, as three bytes.
PIXEL_FN void store_rgb(u8* to, Ints colours, int count) {
#if defined(USE_AVX512) || defined(USE_AVX2)
    if (count == kLanes) {
        const __m128i order = _mm_setr_epi8(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, -1, -1, -1, -1);
        for (int i = 0; i < kLanes / 4; ++i) {
            const __m128i four = _mm_shuffle_epi8(load<__m128i>(reinterpret_cast<u8*>(&colours) + 16 * i), order);
            __builtin_memcpy(to + 12 * i, &four, i + 1 < kLanes / 4 ? 16 : 12);
        }
        return;
    }
#endif
    for (int i = 0; i < count; ++i)
        for (int k = 0; k < 3; ++k) to[3 * i + k] = u8(colours[i] >> 8 * k);
}

// The lanes of one half of `a` and of `b`, in turn.
template <int kHalf, class V, int... kLane>
PIXEL_FN V zip(V a, V b, std::integer_sequence<int, kLane...>) {
#ifdef __clang__
    return __builtin_shufflevector(a, b, (kHalf * kLanes / 2 + kLane / 2 + kLane % 2 * kLanes)...);
#else
    return __builtin_shuffle(a, b, Ints{(kHalf * kLanes / 2 + kLane / 2 + kLane % 2 * kLanes)...});
#endif
}

// Of a square of kLanes vectors.
template <class V>
PIXEL_FN void transpose(V* square) {
    constexpr auto lanes = std::make_integer_sequence<int, kLanes>();
    V rows[kLanes], zipped[kLanes];
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) rows[i] = square[i];
#pragma GCC unroll 4
    for (int width = 1; width < kLanes; width *= 2) {
#pragma GCC unroll 8
        for (int i = 0; i < kLanes / 2; ++i) {
            zipped[2 * i] = zip<0>(rows[i], rows[i + kLanes / 2], lanes);
            zipped[2 * i + 1] = zip<1>(rows[i], rows[i + kLanes / 2], lanes);
        }
#pragma GCC unroll 16
        for (int i = 0; i < kLanes; ++i) rows[i] = zipped[i];
    }
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) square[i] = rows[i];
}

PIXEL_FN Floats gather(const float* from, Ints index) {
    Floats picked;
    for (int i = 0; i < kLanes; ++i) picked[i] = from[index[i]];
    return picked;
}

// gather, for indices below kLanes.
PIXEL_FN Floats permute(const float* from, Ints index) {
#ifdef __clang__
    return gather(from, index);
#else
    return __builtin_shuffle(load<Floats>(from), index);
#endif
}

// For |x| < 126; relative error 2e-7.
PIXEL_FN Floats exp2_of(Floats x) {
    const float kRounder = 12582912.f;  // 1.5 * 2^23: adding it leaves round(x) in the low bits
    const Floats shifted = x + kRounder;
    const Floats f = x - (shifted - kRounder);
    const Floats power =
        1.f + f * (0.693146856f + f * (0.24022238f + f * (0.0555089295f + f * (0.00967169794f + f * 0.00132186725f))));
    return Floats(Ints(power) + (Ints(shifted) << 23));
}

// For positive normal x; absolute error 3e-6, and exact at 1.
PIXEL_FN Floats log2_of(Floats x) {
    const int kSqrtHalf = 0x3f3504f3;
    const Ints exponent = (Ints(x) - kSqrtHalf) >> 23;
    const Floats m = Floats(Ints(x) - (exponent << 23)) - 1.f;
    return to_floats(exponent) +
           m * (1.44271577f + m * (-0.721122539f + m * (0.479324359f + m * (-0.367703982f + m * (0.322085496f - m * 0.205298295f)))));
}
