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

// A resized pixel's three channels become RGB levels. Colours are converted after the resize,
// where the pixels are few; both steps are linear, so the order matters only in the rounding.
template <class V>
PIXEL_FN void to_rgb_levels(const ResizeArgs& a, V (&pixel)[3]) {
    if (a.plane_count > 1) {
        const V y = (pixel[0] - a.black) * a.luma_gain, u = pixel[1] - 128.f, v = pixel[2] - 128.f;
        pixel[0] = y + a.red_v * v;
        pixel[1] = y + a.green_u * u + a.green_v * v;
        pixel[2] = y + a.blue_u * u;
    }
    for (int k = 0; k < 3; ++k) pixel[k] = rounded_level(pixel[k]);
}

// The four cells around a position along one axis, with the weights of a cubic filter. A linear
// one would blur the logits a little more with every frame, and thin things would fade.
struct CubicTaps {
    int cell[4];
    float weight[4];

    PIXEL_FN CubicTaps(float position, int cells) {
        position = minimum(maximum(position, 0.f), cells - 1.f);
        const int below = int(position);
        const float t = position - below, s = 1.f - t;
        weight[0] = -0.75f * t * s * s, weight[1] = (1.25f * t - 2.25f) * t * t + 1.f;
        weight[3] = -0.75f * s * t * t, weight[2] = (1.25f * s - 2.25f) * s * s + 1.f;
        for (int k = 0; k < 4; ++k) {
            const int wanted = below - 1 + k;
            cell[k] = wanted < 0 ? 0 : wanted < cells ? wanted : cells - 1;
        }
    }
};

PIXEL_FN void carry_cell(const CarryArgs& a, int y, int x) {
    const long at = long(y) * a.width + x, area = long(a.height) * a.width;
    const CubicTaps across(a.motion[3 * at], a.width), down(a.motion[3 * at + 1], a.height);
    const float weight = a.motion[3 * at + 2];
    for (int c = 0; c < a.classes; ++c) {
        float earlier = 0.f;
        for (int j = 0; j < 4; ++j) {
            const float* row = a.earlier + c * area + long(down.cell[j]) * a.width;
            float sum = 0.f;
            for (int k = 0; k < 4; ++k) sum += across.weight[k] * row[across.cell[k]];
            earlier += down.weight[j] * sum;
        }
        float& logit = a.logits[c * area + at];
        if (weight >= 1.f)
            logit = earlier;
        else if (poison_of(earlier) == 0.f)  // one broken frame must not spoil all that follow
            logit = mix(logit, earlier, weight);
    }
}

// The overlay's colours are packed as 0xBBGGRR, so that one operation serves all three channels.
typedef unsigned Colour;

// One pixel of both panels: labels over the picture on the left, entropy on the right.
template <class Entropy>
PIXEL_FN void colour_panels(const OverlayArgs& a, long row, long column, Colour& left, Colour& right) {
    const long at = long(a.row_of[row]) * a.width + a.column_of[column];
    const u8* pixel = a.picture + (row * a.panel_width + column) * 3;
    const Colour seen = pixel[0] | pixel[1] << 8 | pixel[2] << 16, tint = a.colours[a.labels[at]];
    left = (seen | tint) - ((seen ^ tint) >> 1 & 0x7f7f7f);  // each channel's mean, rounded up
    right = a.colours[256 + (fixed_point(static_cast<const Entropy*>(a.entropy)[at]) >> 8)];
}

PIXEL_FN u8 luma_of(Colour c) {
    return u8(16 + ((11966 * (c & 255) + 40254 * (c >> 8 & 255) + 4064 * (c >> 16) + (1 << 15)) >> 16));
}

// Stores two rows of colours, from column x, as limited-range BT.709 in 16-bit fixed point.
PIXEL_FN void store_yuv(const OverlayArgs& a, const Colour* upper, const Colour* lower, int count, int y, int x) {
    const long width = 2 * a.panel_width, area = a.canvas_height * width;
    u8* const __restrict luma = a.canvas + y * width + x;
    u8* const __restrict u = a.canvas + area + y / 2 * (width / 2) + x / 2;
    u8* const __restrict v = u + area / 4;
    for (long i = 0; i < count; ++i) luma[i] = luma_of(upper[i]);
    for (long i = 0; i < count; ++i) luma[width + i] = luma_of(lower[i]);
    for (long i = 0; i < count / 2; ++i) {
        const auto sum = [&](Colour mask) {
            return (upper[2 * i] & mask) + (upper[2 * i + 1] & mask) + (lower[2 * i] & mask) + (lower[2 * i + 1] & mask);
        };
        const int red = sum(0xff00ff) & 0xffff, green = sum(0xff00) >> 8, blue = sum(0xff00ff) >> 16;
        const int centre = (128 << 18) + (1 << 17);
        u[i] = u8((centre - 6596 * red - 22188 * green + 28784 * blue) >> 18);
        v[i] = u8((centre + 28784 * red - 26145 * green - 2639 * blue) >> 18);
    }
}

// Two rows of both panels, for up to kColumns from x. Look-ups come first, so the rest vectorises.
template <class Entropy, int kColumns>
PIXEL_FN void draw_overlay_block(const OverlayArgs& a, int y, int x) {
    const int count = kColumns == 2 || x + kColumns <= a.panel_width ? kColumns : a.panel_width - x;
    Colour left[2][kColumns], right[2][kColumns];
    for (int row = 0; row < 2; ++row)
        for (long i = 0; i < count; ++i) colour_panels<Entropy>(a, y + row, x + i, left[row][i], right[row][i]);
    store_yuv(a, left[0], left[1], count, y, x);
    store_yuv(a, right[0], right[1], count, y, a.panel_width + x);
}
