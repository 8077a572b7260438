// From a frame's planes to resized RGB, in one pass. Its unit is a band of kBandRows output rows.
// Filtering down a column suits vectors as the bytes lie. Filtering along a row does not, so the
// band is turned on its side in between: a vector then holds one column of kLanes rows.
#pragma once

// kLanes rows of one plane, filtered down the columns, into `columns`: a vector for each byte of a row.
PIXEL_FN void filter_down(const Plane& plane, int first_row, int last_row, Floats* columns) {
    const u8* sources[kLanes];
    const float* weights[kLanes];
    for (int lane = 0; lane < kLanes; ++lane) {
        const long y = minimum(first_row + lane, last_row);
        sources[lane] = plane.bytes + long(plane.row_start[y]) * plane.stride;
        weights[lane] = plane.row_weights + y * plane.row_taps;
    }
    const long stride = plane.stride, taps = plane.row_taps, length = plane.length;
    constexpr int kSquares = 4;  // at once, to share each weight and to read whole cache lines
    long x = 0;
    for (; x + kSquares * kLanes <= length; x += kSquares * kLanes) {
        for (int lane = 0; lane < kLanes; ++lane) {
            Floats sums[kSquares] = {};
            const u8* source = sources[lane] + x;
            for (long k = 0; k < taps; ++k, source += stride)
                for (int j = 0; j < kSquares; ++j) sums[j] += weights[lane][k] * to_floats(widen(source + j * kLanes));
            __builtin_prefetch(source - stride + 256);
            for (int j = 0; j < kSquares; ++j) columns[x + j * kLanes + lane] = sums[j];
        }
        for (int j = 0; j < kSquares; ++j) transpose(columns + x + j * kLanes);
    }
    for (; x < length; ++x)
        for (int lane = 0; lane < kLanes; ++lane) {
            float sum = 0.f;
            for (long k = 0; k < taps; ++k) sum += weights[lane][k] * sources[lane][k * stride + x];
            columns[x][lane] = sum;
        }
}

template <int kChannels>
PIXEL_FN void filter_across(const Plane& plane, const Floats* line, long x, Floats* channels) {
    const Floats* inputs = line + plane.offset + plane.column_start[x] * kChannels;
    const float* weights = plane.column_weights + x * plane.column_taps;
    Floats sums[kChannels] = {};
    for (int k = 0; k < plane.column_taps; ++k)
        for (int c = 0; c < kChannels; ++c) sums[c] += weights[k] * inputs[k * kChannels + c];
    for (int c = 0; c < kChannels; ++c) channels[c] = sums[c];
}

// One output column of kLanes rows, each as 0xBBGGRR.
PIXEL_FN Ints resized_column(const ResizeArgs& a, const Floats* line, long x) {
    Floats pixel[3];
    if (a.plane_count == 1) {
        filter_across<3>(a.planes[0], line, x, pixel);
    } else if (a.plane_count == 2) {
        filter_across<1>(a.planes[0], line, x, pixel);
        filter_across<2>(a.planes[1], line, x, pixel + 1);
    } else {
        for (int k = 0; k < 3; ++k) filter_across<1>(a.planes[k], line, x, pixel + k);
    }
    to_rgb_levels(a, pixel);
    return to_ints(pixel[0]) | to_ints(pixel[1]) << 8 | to_ints(pixel[2]) << 16;
}

// `scratch` has room for a line of vectors, at any alignment. The arguments are copied, so that
// byte stores cannot alias them.
void resize_band(const ResizeArgs a, int band, float* scratch) {
    Floats* line = reinterpret_cast<Floats*>((reinterpret_cast<u64>(scratch) + 63) & ~63ULL);
    const int end = minimum((band + 1) * kBandRows, a.height);
    for (int y = band * kBandRows; y < end; y += kLanes) {
        for (int p = 0; p < a.plane_count; ++p) filter_down(a.planes[p], y, end - 1, line + a.planes[p].offset);
        const int rows = minimum(kLanes, end - y);
        for (int x = 0; x < a.width; x += kLanes) {
            const int columns = minimum(kLanes, a.width - x);
            Ints square[kLanes];
            for (int i = 0; i < kLanes; ++i) square[i] = i < columns ? resized_column(a, line, x + i) : Ints{};
            transpose(square);
            for (int row = 0; row < rows; ++row) store_rgb(a.resized + 3 * (long(y + row) * a.width + x), square[row], columns);
        }
    }
}
