// Colour, resize, overlay and frame statistics on the CPU. Each call does one item of parallel work.
#pragma once

// Two rows, which share their chroma. `scratch` holds six rows of bytes, padded to whole vectors.
void colour_rows(const ColourArgs a, int pair, float* scratch) {
    const long width = a.width, padded = width + kLanes;
    u8* const __restrict lines = reinterpret_cast<u8*>(scratch);
    u8 *y = lines + 3 * padded, *u = lines + 4 * padded, *v = lines + 5 * padded;
    for (long x = 0; x < width / 2; ++x) u[2 * x] = u[2 * x + 1] = a.u[long(pair) * a.chroma_stride + x];
    for (long x = 0; x < width / 2; ++x) v[2 * x] = v[2 * x + 1] = a.v[long(pair) * a.chroma_stride + x];
    for (long row = 2 * pair; row < 2 * pair + 2; ++row) {
        __builtin_memcpy(y, a.y + row * a.luma_stride, width);
        for (long x = 0; x < width; x += kLanes) {
            Floats rgb[3];
            yuv_to_levels(a, to_floats(widen(y + x)), to_floats(widen(u + x)), to_floats(widen(v + x)), rgb);
            for (int k = 0; k < 3; ++k) store(lines + k * padded + x, to_bytes(rgb[k]), kLanes);
        }
        u8* const __restrict pixels = a.rgb + 3 * row * width;
        for (long x = 0; x < width; ++x)
            for (int k = 0; k < 3; ++k) pixels[3 * x + k] = lines[k * padded + x];
    }
}

// One output row.
void resize_row(const ResizeArgs& a, int y, float* line) {
    const long length = 3L * a.in_width;
    const u8* source = a.source + a.row_start[y] * length;
    const float* row_weights = a.row_weights + y * a.row_taps;
    long i = 0;
    for (; i + 4 * kLanes <= length; i += 4 * kLanes) {
        Floats sum[4] = {};
        for (int k = 0; k < a.row_taps; ++k)
            for (int j = 0; j < 4; ++j) sum[j] += row_weights[k] * to_floats(widen(source + k * length + i + j * kLanes));
        for (int j = 0; j < 4; ++j) store(line + i + j * kLanes, sum[j], kLanes);
    }
    for (; i < length; ++i) {
        line[i] = 0.f;
        for (int k = 0; k < a.row_taps; ++k) line[i] += row_weights[k] * source[k * length + i];
    }
    line[length] = 0.f;  // the last pixel's spare lane

    const int taps = a.column_taps, width = a.width;
    const int* column_start = a.column_start;
    const float* weights = a.column_weights;
    u8* resized = a.resized + 3L * y * width;
    for (int x = 0; x < width; ++x, weights += taps) {
        const float* pixels = line + 3 * column_start[x];
        Pixel sum{};
        for (int k = 0; k < taps; ++k) sum += weights[k] * load<Pixel>(pixels + 3 * k);
        sum = rounded_level(sum);
        for (int k = 0; k < 3; ++k) resized[3 * x + k] = u8(int(sum[k]));
    }
}

// Two canvas rows. The arguments are copied, so that byte stores cannot alias them.
void overlay_rows(const OverlayArgs a, int pair) {
    constexpr int kColumns = 256;
    for (int x = 0; x < a.panel_width; x += kColumns) draw_overlay_block<float, kColumns>(a, 2 * pair, x);
}

// Every kSlots-th row, into a slot of its own.
void statistics_slot(const StatisticsArgs& a, int slot) {
    u64* totals = a.totals + slot * kSlotSize;
    const long width = a.width;
    double entropy_sum = 0;
    for (int y = slot; y < a.height; y += kSlots) {
        const u8* labels = a.labels + y * width;
        const float* entropy = static_cast<const float*>(a.entropy) + y * width;
        Floats sum{};
        long x = 0;
        for (; x + 32 <= width; x += 32) {
            Floats part{};
            for (int i = 0; i < 32; i += kLanes) part += load<Floats>(entropy + x + i);
            sum += part;
            u64 differs = 0;
            for (int i = 0; i < 32; i += 8) differs |= load<u64>(labels + x + i) ^ labels[x] * 0x0101010101010101ULL;
            if (differs)
                for (int i = 0; i < 32; ++i) ++totals[labels[x + i]];
            else
                totals[labels[x]] += 32;
        }
        for (; x < width; ++x) ++totals[labels[x]], entropy_sum += entropy[x];
        for (int i = 0; i < kLanes; ++i) entropy_sum += sum[i];
    }
    totals[kSlotSize - 1] = u64(entropy_sum * 65535 + 0.5);
}
