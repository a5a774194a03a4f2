// The kernels give the CPU's bits.
#include <cstring>
#include <random>

#include "base/codec.hpp"
#include "cuda/harness.hpp"
#include "cuda/kernels.hpp"
#include "reduce/reducer.hpp"

namespace sennit::test {
namespace {

// Ordinary numbers, then any bits at all, then what random bits rarely give: zeros of both signs,
// subnormals, infinities and the ends of the range.
Data awkward_elements(DType dtype, std::size_t count, std::uint64_t seed) {
  Data data = random_elements(dtype, count, seed);
  std::minstd_rand random(static_cast<unsigned>(seed) + 1);
  constexpr std::array kEdges{0x00, 0x00, 0x00, 0x00, 0x80, 0x80, 0x01, 0x7C, 0x7F, 0xF0, 0xFF};
  for (std::size_t i = data.size() / 3; i < data.size(); ++i) {
    const bool is_edge = i >= 2 * data.size() / 3;
    data[i] = static_cast<std::byte>(is_edge ? kEdges[random() % kEdges.size()] : random() >> 8);
  }
  return data;
}

Data on_the_cpu(DType dtype, Op op, const std::vector<Data>& inputs,
                std::span<const double> factors) {
  const auto ranks = static_cast<int>(inputs.size());
  const std::size_t count = inputs[0].size() / size_of(dtype);
  std::vector<Data> scaled(inputs.size());
  std::vector<Term> terms;
  for (std::size_t rank = 0; rank < inputs.size(); ++rank) {
    const Reducer reducer(dtype, {op, factors[rank]}, ranks);
    scaled[rank].resize(count * reducer.partial_size());
    if (reducer.scales()) reducer.scale(inputs[rank].data(), count, scaled[rank].data());
    terms.push_back({(reducer.scales() ? scaled : inputs)[rank].data(), static_cast<int>(rank),
                     reducer.scales()});
  }
  Data result(inputs[0].size());
  Reducer(dtype, op, ranks).finish(terms, count, result.data());
  return result;
}

void check_kernel(Device& device, DType dtype, int ranks, std::size_t count) {
  const std::size_t bytes = count * size_of(dtype);
  const std::size_t stride = (bytes / cuda::kVectorBytes + 2) * cuda::kVectorBytes;
  std::vector<Data> inputs;
  std::vector<double> factors;
  Data workspaces(stride * static_cast<std::size_t>(ranks));
  for (std::size_t rank = 0; std::cmp_less(rank, ranks); ++rank) {
    inputs.push_back(awkward_elements(dtype, count, rank + count));
    factors.push_back((static_cast<double>(rank) - 2.3) / 3);
    std::memcpy(&workspaces[rank * stride], &factors[rank], sizeof(double));
    std::memcpy(&workspaces[(rank * stride) + cuda::kVectorBytes], inputs[rank].data(), bytes);
  }
  const cuda::Pointer start = pointer_of(device.upload(workspaces, DType::byte));
  const cuda::Gpu::Current current(device.gpu);
  for (int number = 0; number <= static_cast<int>(last_of(Op{})); ++number) {
    const auto op = static_cast<Op>(number);
    if (!can_reduce(dtype, op)) continue;
    // Every other output is off the alignment of a vector. Its neighbours must stay as they are.
    const std::size_t margin = cuda::kVectorBytes + static_cast<std::size_t>((number + ranks) % 2);
    Data expected = random_elements(dtype, count + (2 * margin), 0);
    const Buffer output = device.upload(expected, dtype);
    device.gpu.reduce(dtype, op, {start + cuda::kVectorBytes, start, stride, ranks},
                      {pointer_of(output.slice(margin, count)), bytes}, device.stream);
    std::ranges::copy(on_the_cpu(dtype, op, inputs, factors), &expected[margin * size_of(dtype)]);
    device.finish(device.stream);
    expect(same_bits(dtype, device.download(output), expected),
           concat(name(op), " of ", name(dtype), '[', count, "] from ", ranks, " ranks"));
  }
  device.free_all();
}

void check_kernels(const std::vector<int>& sizes, std::size_t count) {
  Device device(0);
  {
    const cuda::Gpu::Current current(device.gpu);
    device.gpu.load_kernels();
  }
  for (int dtype = 1; dtype <= static_cast<int>(last_of(DType{})); ++dtype) {
    for (const int ranks : sizes) check_kernel(device, static_cast<DType>(dtype), ranks, count);
  }
}

const Cases kKernels{
    {.name = "kernels/short", .body = [] { check_kernels({1, 2, 3, 7, 11, 16}, 301); }},
    {.name = "kernels/every_size",
     .where = Runs::on_real_driver,
     .body = [] { check_kernels({4, 5, 6, 8, 9, 10, 12, 13, 14, 15}, 1001); }},
    // More than the grid covers at once.
    {.name = "kernels/long",
     .where = Runs::on_real_driver,
     .body = [] { check_kernels({3}, is_real() ? 1'100'003 : 10'003); }},
};

}  // namespace
}  // namespace sennit::test
