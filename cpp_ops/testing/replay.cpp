// Runs the CPU entropy kernel on a memory image from standard input, and writes the image back.
// Tests cross-compile it, to check another processor's kernels under an emulator.
// The image starts with EntropyArgs, whose pointers are offsets into it. Usage: replay RUNS
#include <cstdlib>
#include <iostream>
#include <iterator>
#include <vector>

#include "../csrc/arguments.h"

extern "C" void entropy(const EntropyArgs*, int runs, int set, int threads);

int main(int, char** arguments) {
    std::vector<char> image(std::istreambuf_iterator<char>(std::cin), {});
    EntropyArgs a = *reinterpret_cast<EntropyArgs*>(image.data());
    const auto locate = [&](auto*&... pointers) {
        ((pointers = reinterpret_cast<decltype(+pointers)>(image.data() + reinterpret_cast<u64>(pointers))), ...);
    };
    locate(a.logits, a.left, a.right, a.right_weight, a.runs, a.labels, a.entropy);
    entropy(&a, std::atoi(arguments[1]), 0, 1);
    std::cout.write(image.data(), image.size());
}
