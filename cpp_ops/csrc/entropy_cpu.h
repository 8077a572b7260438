// The fused pass on the CPU. Its unit is a tile: one vector wide and one RowRun high. Down a tile
// every logit is a straight line, which gives three savings:
//   - a class that is far below the best at both ends is far below it throughout, and is dropped;
//   - only classes whose lines cross the top can win, and usually there is one;
//   - the powers 2^d form a geometric series, so a row costs one multiplication, not one exp.
#pragma once

constexpr int kMaxRows = 32;  // in a RowRun
// In bits. Above this change down a tile, the series could leave the range of a float.
constexpr float kSteepest = 34.f;

struct Tile {
    Floats first[kMaxClasses], last[kMaxClasses];  // logits at the first and the last row
    Floats best_first, best_last;
    Floats leader_last;  // at the last row, the class that wins the first
    Floats finisher_first;  // at the first row, the class that wins the last
    Floats poison;
    int rows;
    float row_step;  // 1 / (rows - 1)

    PIXEL_FN Floats at(int c, int row) const { return mix(first[c], last[c], row * row_step); }
};

struct ClassList {
    int count = 0;
    u8 label[kMaxClasses + 1];

    PIXEL_FN void append_if(bool wanted, int c) {
        label[count] = u8(c);
        count += wanted;
    }
};

template <bool kNear>
PIXEL_FN void interpolate(const EntropyArgs& a, const RowRun& run, int x, int base, Tile& tile) {
    const Ints left = load<Ints>(a.left + x) - base, right = load<Ints>(a.right + x) - base;
    const Floats weight = load<Floats>(a.right_weight + x);
    const float last_weight = run.weight + (run.rows - 1) * run.weight_step;
    Floats best_first = Floats{} + kLowest, best_last = best_first;
    Floats leader_last = best_first, finisher_first = best_first, poison{};
    const float* plane = a.logits + base;
    for (int c = 0; c < a.classes; ++c, plane += long(a.in_height) * a.in_width) {
        const float* upper = plane + run.top * a.in_width;
        const float* lower = plane + run.bottom * a.in_width;
        const Floats top = kNear ? mix(permute(upper, left), permute(upper, right), weight)
                                 : mix(gather(upper, left), gather(upper, right), weight);
        const Floats bottom = kNear ? mix(permute(lower, left), permute(lower, right), weight)
                                    : mix(gather(lower, left), gather(lower, right), weight);
        const Floats first = mix(top, bottom, run.weight), last = mix(top, bottom, last_weight);
        tile.first[c] = first, tile.last[c] = last;
        leader_last = first > best_first ? last : leader_last;
        finisher_first = last > best_last ? first : finisher_first;
        best_first = maximum(first, best_first), best_last = maximum(last, best_last);
        poison += poison_of(last);
    }
    tile.best_first = best_first, tile.best_last = best_last, tile.poison = poison;
    tile.leader_last = leader_last, tile.finisher_first = finisher_first;
}

PIXEL_FN Winner<Floats> winner_at(const Tile& tile, const ClassList& classes, int row) {
    Winner<Floats> winner;
    for (int i = 0; i < classes.count; ++i) winner.offer(tile.at(classes.label[i], row), classes.label[i]);
    return winner;
}

// Adds kCount classes to every row's moments. Three series at once hide the multiplier's latency.
template <int kCount>
PIXEL_FN void add_series(const Tile& tile, const u8* labels, Moments<Floats>* moments) {
    Floats gap[kCount], gap_step[kCount], power[kCount], ratio[kCount];
    for (int i = 0; i < kCount; ++i) {
        const Floats start = gap_of(tile.first[labels[i]], tile.best_first);
        gap_step[i] = (gap_of(tile.last[labels[i]], tile.best_last) - start) * tile.row_step;
        gap[i] = maximum(start, Floats{} + kGapFloor);
        power[i] = exp2_of(gap[i]), ratio[i] = exp2_of(gap_step[i]);
    }
    for (int row = 0; row < tile.rows; ++row) {
        Moments<Floats> sum = moments[row];
        for (int i = 0; i < kCount; ++i) {
            sum.add(gap[i], power[i]);
            gap[i] += gap_step[i], power[i] *= ratio[i];
        }
        moments[row] = sum;
    }
}

struct Contest {
    ClassList kept;        // those that weigh in the entropy
    ClassList contenders;  // those that may win a pixel
    bool is_smooth;        // whether the series may stand in for exp
};

PIXEL_FN void sift_classes(const EntropyArgs& a, const Tile& tile, Contest& contest) {
    // In bits: all dropped classes together change the normalised entropy by under 3e-5.
    const float negligible = -(18.8f + 1.f / a.inverse_log2_classes);
    Floats steepness{};
    for (int c = 0; c < a.classes; ++c) {
        const Floats first = tile.first[c], last = tile.last[c];
        const Floats start = gap_of(first, tile.best_first);
        contest.kept.append_if(any(maximum(start, gap_of(last, tile.leader_last)) > negligible), c);
        contest.contenders.append_if(any((last >= tile.leader_last) & (first >= tile.finisher_first)), c);
        const Floats change = gap_of(last, tile.best_last) - start;
        steepness = maximum(steepness, maximum(change, -change));
    }
    contest.is_smooth = tile.rows >= 3 && !any((steepness > kSteepest) | (tile.poison != 0.f));
}

// What one run of rows adds to the frame's totals.
struct Tally {
    unsigned pixels[256] = {};
    double entropy = 0;

    PIXEL_FN void add_to(u64* totals) const {
        for (int label = 0; label < 256; ++label)
            if (pixels[label]) __atomic_fetch_add(totals + label, pixels[label], __ATOMIC_RELAXED);
        __atomic_fetch_add(totals + kSlotSize - 1, u64(entropy * 65535 + 0.5), __ATOMIC_RELAXED);
    }
};

// A tile's answer, on its way to the maps.
struct Answer {
    Bytes labels[kMaxRows];
    Floats entropy[kMaxRows];
    bool has_one_label;

    PIXEL_FN void fill_labels(int rows, u8 label) {
        for (int row = 0; row < rows; ++row) labels[row] = Bytes{} + label;
        has_one_label = true;
    }
    PIXEL_FN void clear_entropy(int rows) {
        for (int row = 0; row < rows; ++row) entropy[row] = Floats{};
    }
};

PIXEL_FN void answer_row_by_row(const Tile& tile, const ClassList& kept, float scale, Answer& answer) {
    for (int row = 0; row < tile.rows; ++row) {
        const Winner<Floats> winner = winner_at(tile, kept, row);
        Moments<Floats> sum;
        for (int i = 0; i < kept.count; ++i) sum.add(gap_of(tile.at(kept.label[i], row), winner.logit));
        answer.labels[row] = to_bytes(checked_label(winner.label, tile.poison));
        answer.entropy[row] = checked_entropy(sum.entropy(scale), tile.poison);
    }
}

PIXEL_FN void answer_by_series(const Tile& tile, const Contest& contest, float scale, Moments<Floats>* moments, Answer& answer) {
    const ClassList &kept = contest.kept, &contenders = contest.contenders;
    const int rows = tile.rows;
    if (contenders.count == 1)
        answer.fill_labels(rows, contenders.label[0]);
    else
        for (int row = 0; row < rows; ++row) answer.labels[row] = to_bytes(winner_at(tile, contenders, row).label);

    if (kept.count == 1) return answer.clear_entropy(rows);
    for (int row = 0; row < rows; ++row) moments[row] = {};
    int done = 0;
    for (; done + 3 <= kept.count; done += 3) add_series<3>(tile, kept.label + done, moments);
    if (kept.count - done == 2) add_series<2>(tile, kept.label + done, moments);
    if (kept.count - done == 1) add_series<1>(tile, kept.label + done, moments);
    for (int row = 0; row < rows; ++row) answer.entropy[row] = moments[row].entropy(scale);
}

PIXEL_FN void answer_tile(const EntropyArgs& a, const RowRun& run, int x, Tile& tile, Moments<Floats>* moments, Answer& answer) {
    const int base = minimum(a.left[x], a.in_width - kLanes);
    if (base >= 0 && a.right[x + kLanes - 1] - base < kLanes)
        interpolate<true>(a, run, x, base, tile);
    else
        interpolate<false>(a, run, x, 0, tile);
    Contest contest;
    sift_classes(a, tile, contest);
    if (contest.is_smooth)
        answer_by_series(tile, contest, a.inverse_log2_classes, moments, answer);
    else
        answer_row_by_row(tile, contest.kept, a.inverse_log2_classes, answer);
}

enum class Hidden { kNone, kSome, kAll };

PIXEL_FN bool any_set(Bytes flags) { return any(widen(reinterpret_cast<const u8*>(&flags)) != 0); }

PIXEL_FN Hidden how_hidden(const u8* hidden, int rows, long width) {
    Bytes some{}, all = Bytes{} + 1;
    for (int row = 0; row < rows; ++row) {
        __builtin_prefetch(hidden + row * width + 64);
        some |= load<Bytes>(hidden + row * width), all &= load<Bytes>(hidden + row * width);
    }
    return !any_set(some) ? Hidden::kNone : any_set(all ^ 1) ? Hidden::kSome : Hidden::kAll;
}

PIXEL_FN void hide_pixels(const u8* hidden, int rows, long width, Answer& answer) {
    static_assert(kInvalidLabel == 0xff);
    for (int row = 0; row < rows; ++row, hidden += width) {
        answer.labels[row] |= -load<Bytes>(hidden);
        answer.entropy[row] = widen(hidden) != 0 ? Floats{} : answer.entropy[row];
    }
    answer.has_one_label = false;
}

PIXEL_FN void count(const Answer& answer, int rows, int lanes, Tally& tally) {
    Floats column_sums{};
    for (int row = 0; row < rows; ++row) column_sums += answer.entropy[row];
    float sum = 0.f;
    for (int i = 0; i < lanes; ++i) sum += column_sums[i];
    tally.entropy += sum;
    if (answer.has_one_label) {
        tally.pixels[answer.labels[0][0]] += rows * lanes;
        return;
    }
    // Few labels meet in a tile, so each is counted in every pixel at once.
    Bytes counted[kMaxRows] = {};
    for (int first = 0; first < rows; ++first)
        for (int i = 0; i < lanes && any_set(~counted[first]); ++i) {
            if (counted[first][i]) continue;
            const u8 label = answer.labels[first][i];
            Bytes column_counts{};
            for (int row = first; row < rows; ++row) {
                const Bytes same = Bytes(answer.labels[row] == label);
                counted[row] |= same, column_counts -= same;
            }
            for (int lane = 0; lane < lanes; ++lane) tally.pixels[label] += column_counts[lane];
        }
}

void entropy_run(const EntropyArgs& a, int run_index) {
    const RowRun run = a.runs[run_index];
    const long width = a.width;
    Tile tile;
    tile.rows = run.rows, tile.row_step = run.rows > 1 ? 1.f / (run.rows - 1) : 0.f;
    Moments<Floats> moments[kMaxRows];
    Answer answer;
    Tally tally;

    for (int x = 0; x < width; x += kLanes) {
        const long at = run.first_row * width + x;
        const int lanes = minimum<int>(kLanes, width - x);
        u8* labels = a.labels + at;
        float* entropy = static_cast<float*>(a.entropy) + at;

        // Too many rows are written at once for the processor to see the streams by itself.
        if (x % 16 == 0 && !can_stream(entropy, width))
            for (int row = 0; row < run.rows; ++row) __builtin_prefetch(entropy + row * width + 32, 1);
        if (x % 64 == 0)
            for (int row = 0; row < run.rows; ++row) __builtin_prefetch(labels + row * width + 64, 1);

        answer.has_one_label = false;
        const Hidden hidden = a.hidden ? how_hidden(a.hidden + at, run.rows, width) : Hidden::kNone;
        if (hidden == Hidden::kAll)
            answer.fill_labels(run.rows, kInvalidLabel), answer.clear_entropy(run.rows);
        else
            answer_tile(a, run, x, tile, moments, answer);
        if (hidden == Hidden::kSome) hide_pixels(a.hidden + at, run.rows, width, answer);

        for (int row = 0; row < run.rows; ++row) store(labels + row * width, answer.labels[row], lanes);
        if (can_stream(entropy, width))
            for (int row = 0; row < run.rows; ++row) stream(entropy + row * width, answer.entropy[row]);
        else
            for (int row = 0; row < run.rows; ++row) store(entropy + row * width, answer.entropy[row], lanes);
        if (a.totals) count(answer, run.rows, lanes, tally);
    }
    end_streams();
    if (a.totals) tally.add_to(a.totals);
}
