#include "pattern.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

namespace sennit::bench {

struct Pattern::Format {
  DType dtype;
  std::size_t scalar_size;
  int fraction_bits = 0;  // zero for integers, whose sums may wrap
  int bias = 0;
};

const std::vector<Pattern::Format>& Pattern::formats() {
  using enum DType;
  static const std::vector<Format> all{{int8, 1},
                                       {int16, 2},
                                       {int32, 4},
                                       {int64, 8},
                                       {uint8, 1},
                                       {uint16, 2},
                                       {uint32, 4},
                                       {uint64, 8},
                                       {float8_e4m3fn, 1, 3, 7},
                                       {float8_e4m3fnuz, 1, 3, 8},
                                       {float8_e5m2, 1, 2, 15},
                                       {float8_e5m2fnuz, 1, 2, 16},
                                       {float16, 2, 10, 15},
                                       {bfloat16, 2, 7, 127},
                                       {float32, 4, 23, 127},
                                       {float64, 8, 52, 1023},
                                       {complex32, 2, 10, 15},
                                       {complex64, 4, 23, 127},
                                       {complex128, 8, 52, 1023}};
  return all;
}

std::vector<DType> Pattern::dtypes() {
  std::vector<DType> dtypes(formats().size());
  std::ranges::transform(formats(), dtypes.begin(), &Format::dtype);
  return dtypes;
}

Pattern::Pattern(DType dtype, int ranks)
    : format_(&*std::ranges::find(formats(), dtype, &Format::dtype)),
      ranks_(ranks),
      nonzero_ranks_(ranks) {
  if (format_->fraction_bits == 0) return;
  const std::uint64_t largest_exact = std::uint64_t{2} << format_->fraction_bits;
  nonzero_ranks_ = static_cast<int>(std::min<std::uint64_t>(ranks, largest_exact));
  mask_ = std::bit_floor((largest_exact / nonzero_ranks_) + 1) - 1;
}

std::uint64_t Pattern::number(int rank, std::size_t scalar) const {
  if (rank >= nonzero_ranks_) return 0;
  constexpr std::uint64_t kOdd = 0x9E37'79B9'7F4A'7C15;
  std::uint64_t bits = ((scalar * ranks_) + rank + 1) * kOdd;
  bits = (bits ^ (bits >> 32)) * kOdd;
  return (bits ^ (bits >> 32)) & mask_;
}

// The low bytes of the result are the scalar.
std::uint64_t Pattern::encode(std::uint64_t number) const {
  static_assert(std::endian::native == std::endian::little);
  if (format_->fraction_bits == 0 || number == 0) return number;
  const auto bits = std::bit_cast<std::uint64_t>(static_cast<double>(number));
  const auto rebias = static_cast<std::uint64_t>(1023 - format_->bias) << 52;
  return (bits - rebias) >> (52 - format_->fraction_bits);
}

void Pattern::fill(Buffer data, int rank) const {
  const std::size_t size = format_->scalar_size;
  const std::size_t scalars = data.bytes() / size;
  for (std::size_t scalar = 0; scalar < scalars; ++scalar) {
    const std::uint64_t code = encode(number(rank, scalar));
    std::memcpy(data.data + (scalar * size), &code, size);
  }
}

std::uint64_t Pattern::count_wrong(ConstBuffer data, int rank, std::size_t first) const {
  return count_wrong_over(data, rank, rank, first);
}

std::uint64_t Pattern::count_wrong_sums(ConstBuffer data, std::size_t first) const {
  return count_wrong_over(data, 0, ranks_ - 1, first);
}

std::uint64_t Pattern::count_wrong_over(ConstBuffer data, int first_rank, int last_rank,
                                        std::size_t first) const {
  const std::size_t size = format_->scalar_size;
  const std::size_t per_element = size_of(data.dtype) / size;
  std::uint64_t wrong = 0;
  for (std::size_t element = 0; element < data.count; ++element) {
    bool differs = false;
    for (std::size_t scalar = element * per_element; scalar < (element + 1) * per_element;
         ++scalar) {
      std::uint64_t sum = 0;
      for (int rank = first_rank; rank <= last_rank; ++rank)
        sum += number(rank, (first * per_element) + scalar);
      const std::uint64_t code = encode(sum);
      differs |= std::memcmp(data.data + (scalar * size), &code, size) != 0;
    }
    wrong += differs ? 1 : 0;
  }
  return wrong;
}

}  // namespace sennit::bench
