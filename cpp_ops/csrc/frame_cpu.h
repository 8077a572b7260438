// Carrying logits and drawing the overlay, on the CPU. Each call does one item of parallel work.
#pragma once

void carry_row(const CarryArgs& a, int y) {
    for (int x = 0; x < a.width; ++x) carry_cell(a, y, x);
}

// Two canvas rows. The arguments are copied, so that byte stores cannot alias them.
void overlay_rows(const OverlayArgs a, int pair) {
    constexpr int kColumns = 256;
    for (int x = 0; x < a.panel_width; x += kColumns) draw_overlay_block<float, kColumns>(a, 2 * pair, x);
}
