// A record's file, mapped so that what is stored in it outlives a killed process.
#pragma once

#include <filesystem>
#include <string_view>

#include "base/descriptor.hpp"
#include "record/format.hpp"

namespace sennit::record {

// All the file's blocks are allocated at the start, so that a full disk is an error then. If a
// store fails all the same, because the file was cut or the file system copies on writing, ordinary
// memory takes the file's place and the process goes on.
class File {
 public:
  // Creates the file and its folders, and maps its ring over that of `timeline`, which must be
  // empty. The file is locked for as long as the process lives. Throws an Error, and then leaves no
  // file.
  File(const std::filesystem::path& path, Timeline& timeline);
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  void beat() { header_->alive = timestamp(); }
  // Takes at most kNotesBytes. If the process is killed meanwhile, the earlier notes stand.
  void write_notes(std::string_view notes);
  // Returns true once the file has had to be given up.
  [[nodiscard]] bool is_lost() const;

 private:
  void map(Timeline& timeline);
  void unmap();

  std::filesystem::path path_;
  Descriptor descriptor_;
  Header* header_ = nullptr;
  std::uint64_t serial_ = 0;
  std::array<struct GuardedRange*, 2> guards_{};
};

}  // namespace sennit::record
