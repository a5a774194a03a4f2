#include "watch/report.hpp"

#include <algorithm>

#include "base/codec.hpp"
#include "links/link.hpp"

namespace sennit {
namespace {

// The parts of a View that many ranks have in common.
struct CommonPart {
  static auto fields(auto& self) { return std::tie(self.name, self.progress, self.failure); }
  void swap_with(View& view) {
    std::swap(name, view.name);
    std::swap(progress, view.progress);
    std::swap(failure, view.failure);
  }

  std::string name;
  CallProgress progress;
  std::optional<Failure> failure;
};

template <class T>
T decode_part(std::string_view bytes) {
  std::optional<T> part = decode<T>(bytes);
  if (!part) throw_malformed("a malformed report");
  return std::move(*part);
}

template <class T>
const T& part_at(const std::vector<T>& parts, std::size_t index) {
  if (index >= parts.size()) throw_malformed("a malformed report");
  return parts[index];
}

}  // namespace

const Record* CallProgress::find(Lane lane, std::uint64_t number) const {
  if (!is_sequence(lane)) return nullptr;
  const std::vector<Record>& known = records[index_of(lane)];
  const auto record = std::ranges::find(known, number, &Record::number);
  return record == known.end() ? nullptr : &*record;
}

std::optional<LinkList> list_links(std::vector<LinkReport> links, int job_size) {
  constexpr std::ptrdiff_t kLinksInJob = 1024;
  constexpr std::ptrdiff_t kTroubledInProcess = 4;
  if (links.empty()) return std::nullopt;
  std::ranges::stable_sort(links, std::greater(), [](const LinkReport& link) {
    return std::pair(link.is_silent, link.has_had_trouble());
  });
  const std::ptrdiff_t troubled = std::ranges::count_if(links, &LinkReport::has_had_trouble);
  const std::ptrdiff_t wanted =
      std::max(kLinksInJob / job_size, std::min(troubled, kTroubledInProcess));
  const std::size_t all = links.size();
  links.resize(std::min(all, static_cast<std::size_t>(wanted)));
  const auto unlisted = static_cast<std::uint32_t>(all - links.size());
  return LinkList{std::move(links), unlisted};
}

const View* Report::view_of(std::uint64_t group) const {
  const auto view = std::ranges::find(views, group, &View::group);
  return view == views.end() ? nullptr : &*view;
}

std::uint32_t ReportSet::index_of_common(std::string encoded) {
  const auto [entry, is_new] =
      indices_.try_emplace(encoded, static_cast<std::uint32_t>(common_.size()));
  if (is_new) common_.push_back(std::move(encoded));
  return entry->second;
}

void ReportSet::add(Report report) {
  Entry entry;
  for (View& view : report.views) {
    CommonPart part;
    part.swap_with(view);
    entry.common.push_back(index_of_common(encode(part)));
  }
  entry.own = encode(report);
  entries_.push_back(std::move(entry));
}

void ReportSet::add(ReportSet other) {
  std::vector<std::uint32_t> moved_to;
  moved_to.reserve(other.common_.size());
  for (std::string& part : other.common_) moved_to.push_back(index_of_common(std::move(part)));
  for (Entry& entry : other.entries_) {
    for (std::uint32_t& index : entry.common) index = part_at(moved_to, index);
    entries_.push_back(std::move(entry));
  }
}

Reports ReportSet::unpack() const {
  std::vector<CommonPart> parts;
  parts.reserve(common_.size());
  for (const std::string& part : common_) parts.push_back(decode_part<CommonPart>(part));
  Reports reports;
  for (const Entry& entry : entries_) {
    auto report = decode_part<Report>(entry.own);
    for (std::size_t index = 0; View& view : report.views) {
      CommonPart(part_at(parts, part_at(entry.common, index++))).swap_with(view);
    }
    const ProcessId process = report.process;
    reports[process] = std::move(report);
  }
  return reports;
}

}  // namespace sennit
