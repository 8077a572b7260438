// Carrying logits, the overlay and frame statistics on the CPU. Each call does one item of parallel work.
#pragma once

void carry_row(const CarryArgs& a, int y) {
    for (int x = 0; x < a.width; ++x) carry_cell(a, y, x);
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
