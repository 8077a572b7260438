// The per-pixel maths of every kernel. V is float on the GPU and a SIMD vector on the CPU.
// The including file defines PIXEL_FN and, for its V, maximum, minimum, exp2_of and log2_of.
#pragma once

constexpr float kLog2E = 1.44269504f;
constexpr float kLowest = -3.4028235e38f;
// In bits. A class this far below the best weighs nothing, and its power is still a normal float.
constexpr float kGapFloor = -86.f;

template <class V, class W>
PIXEL_FN V mix(V from, V to, W weight) {
    return from + weight * (to - from);
}

// Zero for a finite value and NaN otherwise. Summed over classes, it tells a pixel not to trust.
template <class V>
PIXEL_FN V poison_of(V value) {
    return value * 0.f;
}

// How far a logit lies below `reference`, in bits.
template <class V>
PIXEL_FN V gap_of(V logit, V reference) {
    return (logit - reference) * kLog2E;
}

// The first of the highest logits.
template <class V>
struct Winner {
    V logit = V{} + kLowest;
    V label = V{};

    PIXEL_FN void offer(V other, int other_label) {
        label = other > logit ? V{} + float(other_label) : label;
        logit = maximum(other, logit);
    }
};

// With gaps d from any reference, S = sum 2^d and T = sum d 2^d, the entropy is log2 S - T / S bits.
template <class V>
struct Moments {
    V s = V{};
    V t = V{};

    PIXEL_FN void add(V gap, V power) {
        s += power;
        t += gap * power;
    }
    PIXEL_FN void add(V gap) {
        gap = maximum(gap, V{} + kGapFloor);
        add(gap, exp2_of(gap));
    }
    PIXEL_FN V entropy(float inverse_log2_classes) const {
        return minimum(maximum((log2_of(s) - t / s) * inverse_log2_classes, V{}), V{} + 1.f);
    }
};

template <class V>
PIXEL_FN V checked_entropy(V entropy, V poison) {
    return poison == 0.f ? entropy : V{} + 1.f;
}

template <class V>
PIXEL_FN V checked_label(V label, V poison) {
    return poison == 0.f ? label : V{} + float(kInvalidLabel);
}

PIXEL_FN u16 fixed_point(float entropy) { return u16(entropy * 65535.f + 0.5f); }
PIXEL_FN u16 fixed_point(u16 entropy) { return entropy; }

template <class V>
PIXEL_FN V rounded_level(V value) {  // truncate the result to get 0..255
    return minimum(maximum(value, V{}), V{} + 255.f) + 0.5f;
}

template <class V>
PIXEL_FN void yuv_to_levels(const ColourArgs& a, V y, V u, V v, V (&rgb)[3]) {
    y = (y - a.black) * a.luma_gain, u -= 128.f, v -= 128.f;
    rgb[0] = rounded_level(y + a.red_v * v);
    rgb[1] = rounded_level(y + a.green_u * u + a.green_v * v);
    rgb[2] = rounded_level(y + a.blue_u * u);
}

// Stores a 2x2 block of RGB as limited-range BT.709, in 16-bit fixed point.
PIXEL_FN void store_yuv_block(const int (&rgb)[4][3], u8* canvas, int height, int width, int y, int x) {
    int red = 0, green = 0, blue = 0;
    for (int i = 0; i < 4; ++i) {
        const int luma = 11966 * rgb[i][0] + 40254 * rgb[i][1] + 4064 * rgb[i][2];
        canvas[(y + i / 2) * width + x + i % 2] = u8(16 + ((luma + (1 << 15)) >> 16));
        red += rgb[i][0], green += rgb[i][1], blue += rgb[i][2];
    }
    u8* u = canvas + height * width + y / 2 * (width / 2) + x / 2;
    const int centre = (128 << 18) + (1 << 17);
    u[0] = u8((centre - 6596 * red - 22188 * green + 28784 * blue) >> 18);
    u[height * width / 4] = u8((centre + 28784 * red - 26145 * green - 2639 * blue) >> 18);
}

// One 2x2 block of both panels: labels over the picture on the left, entropy on the right.
template <class Entropy>
PIXEL_FN void draw_overlay_block(const OverlayArgs& a, int y, int x) {
    int blend[4][3], heat[4][3];
    for (int i = 0; i < 4; ++i) {
        const int row = y + i / 2, column = x + i % 2;
        const int at = a.row_of[row] * a.width + a.column_of[column];
        const u8* pixel = a.picture + (row * a.panel_width + column) * 3;
        const u8* label_colour = a.colours + a.labels[at] * 3;
        const int level = fixed_point(static_cast<const Entropy*>(a.entropy)[at]) >> 8;
        for (int k = 0; k < 3; ++k) {
            blend[i][k] = (pixel[k] + label_colour[k] + 1) >> 1;
            heat[i][k] = a.colours[(256 + level) * 3 + k];
        }
    }
    store_yuv_block(blend, a.canvas, a.canvas_height, 2 * a.panel_width, y, x);
    store_yuv_block(heat, a.canvas, a.canvas_height, 2 * a.panel_width, y, a.panel_width + x);
}
