#include "codegen/tune/tuning_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <cerrno>
#include <nlohmann/json.hpp>
#include <set>

#include "codegen/json_limits.h"
#include "codegen/whole_file.h"
#include "ir/diagnostics.h"
#include "ir/forks.h"

namespace hagane::codegen {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

constexpr std::string_view kFormat = "hagane-tuning";
constexpr int64_t kVersion = 1;

class OtherVersion : public Error {
 public:
  using Error::Error;
};

template <class Refusal = Error>
[[noreturn]] void refuse(const fs::path& path, std::string_view problem) {
  throw Refusal(fmt::format("tuning file {}: {}", path.string(), problem));
}

std::string read_text(const fs::path& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!file && errno == ENOENT) return {};
  struct stat status{};
  if (!file || fstat(file.number(), &status) != 0) {
    refuse(path, "cannot read it: " + std::generic_category().message(errno));
  }
  if (!S_ISREG(status.st_mode)) refuse(path, "it is not a regular file");
  if (status.st_size > kMaxJsonBytes)
    refuse(path, fmt::format("it has {} bytes, of at most {}", status.st_size, kMaxJsonBytes));
  std::string text(status.st_size, '\0');
  if (const std::error_code error = read_into(file, text)) refuse(path, "cannot read it: " + error.message());
  return text;
}

bool is_int64(const Json& value) {
  return value.is_number_integer() && (!value.is_number_unsigned() || value.get<uint64_t>() <= INT64_MAX);
}

/// The members of one object of the file.
struct Fields {
  const fs::path& path;
  const Json& object;
  std::string owner;

  template <class Test>
  const Json& get(const char* name, const Test& is_right, std::string_view kind) const {
    const auto found = object.find(name);
    if (found == object.end() || !std::invoke(is_right, *found)) {
      refuse(path, fmt::format("{} needs \"{}\" to be {}", owner, name, kind));
    }
    return *found;
  }

  std::string text(const char* name) const { return get(name, &Json::is_string, "a string").get<std::string>(); }
};

TuningRecord parse_record(const Fields& fields) {
  TuningRecord record{fields.text("machine"), fields.text("kernel"), fields.text("summary")};
  const auto holds_integers = [](const Json& all) {
    return all.is_object() && std::all_of(all.begin(), all.end(), is_int64);
  };
  for (const auto& choice : fields.get("choices", holds_integers, "an object of integers").items()) {
    record.choices[choice.key()] = choice.value().get<int64_t>();
  }
  const auto is_duration = [](const Json& value) { return value.is_number() && value.get<double>() >= 0; };
  record.budget = fields.get("budget", is_duration, "a number of seconds").get<double>();
  record.complete = fields.get("complete", &Json::is_boolean, "true or false").get<bool>();
  return record;
}

/// A record that a saved program has brought may hold any bytes.
std::string json_string(const std::string& text) {
  return Json(text).dump(-1, ' ', false, Json::error_handler_t::replace);
}

/// One line for each record, so that files compare and merge well.
std::string print(std::span<const TuningRecord> records) {
  std::string text = fmt::format(R"({{"format": "{}", "version": {}, "records": [)", kFormat, kVersion);
  for (const TuningRecord& record : records) {
    std::string choices;
    for (const auto& [name, value] : record.choices) {
      choices += fmt::format("{}{}: {}", choices.empty() ? "" : ", ", json_string(name), value);
    }
    text += &record == records.data() ? "\n" : ",\n";
    text += fmt::format(
        R"(  {{"machine": {}, "kernel": {}, "summary": {}, "choices": {{{}}}, "budget": {}, "complete": {}}})",
        json_string(record.machine), json_string(record.kernel), json_string(record.summary), choices, record.budget,
        record.complete);
  }
  return text + "\n]}\n";
}

std::vector<TuningRecord> parse(const fs::path& path, const std::string& text) {
  if (text.empty()) return {};
  if (const std::optional<std::string> fault = find_json_fault(text)) refuse(path, *fault);
  const Json root = Json::parse(text);
  const auto format = root.find("format");
  if (format == root.end() || !format->is_string() || format->get<std::string>() != kFormat) {
    refuse(path, fmt::format(R"(it is some other JSON: it lacks "format": "{}")", kFormat));
  }
  const Fields top{path, root, "it"};
  if (const auto version = top.get("version", is_int64, "an integer").get<int64_t>(); version != kVersion) {
    refuse<OtherVersion>(path,
                         fmt::format("it is of version {}, and this release reads version {}", version, kVersion));
  }
  std::vector<TuningRecord> records;
  for (const Json& record : top.get("records", &Json::is_array, "an array")) {
    records.push_back(parse_record({path, record, fmt::format("record {}", records.size() + 1)}));
  }
  return records;
}

std::vector<TuningRecord> records_to_keep(const fs::path& path, IfDamaged if_damaged) {
  const std::string text = read_text(path);
  try {
    return parse(path, text);
  } catch (const OtherVersion&) {
    throw;
  } catch (const Error&) {
    if (if_damaged == IfDamaged::Refuse) throw;
    return {};
  }
}

}  // namespace

std::vector<TuningRecord> read_tuning_file(const fs::path& path) { return parse(path, read_text(path)); }

void add_to_tuning_file(const fs::path& path, std::span<const TuningRecord> records, size_t limit,
                        IfDamaged if_damaged) {
  std::error_code error;
  fs::path target = fs::absolute(path, error);
  if (!error) target = fs::weakly_canonical(target, error);  // a link is written through
  if (!error) fs::create_directories(target.parent_path(), error);
  if (error) refuse(path, "cannot write it: " + error.message());

  // The lock is on the folder, since the file is replaced. Without locks, a concurrent writer's records may be lost.
  const ir::ForkDelay delay(ir::Section::Short);  // a child would hold the lock for as long as it lives
  const Descriptor folder(open(target.parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  while (folder && flock(folder.number(), LOCK_EX) != 0 && errno == EINTR) {
  }

  std::set<std::pair<std::string_view, std::string_view>> replaced;
  for (const TuningRecord& record : records) replaced.emplace(record.machine, record.kernel);
  std::vector<TuningRecord> all = records_to_keep(path, if_damaged);
  std::erase_if(all, [&](const TuningRecord& old) { return replaced.contains({old.machine, old.kernel}); });
  all.insert(all.end(), records.begin(), records.end());
  const std::string text = print(std::span(all).last(std::min(limit, all.size())));
  if (const std::optional<std::string> fault = find_json_fault(text)) refuse(path, "it is full: " + *fault);

  struct stat status{};
  const bool exists = stat(target.c_str(), &status) == 0;
  if (exists && access(target.c_str(), W_OK) != 0) {
    error = {errno, std::generic_category()};
  } else {
    error = publish(target, text, exists ? status.st_mode & ACCESSPERMS : DEFFILEMODE, Durability::Synced);
  }
  if (error) refuse(path, "cannot write it: " + error.message());
}

}  // namespace hagane::codegen
