// Sums of events, and their table.

#include <hagane/profiler.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <span>
#include <tuple>

#include "codegen/duration.h"
#include "ir/diagnostics.h"

namespace hagane::profiler {
namespace {

using codegen::format_duration;

double rate(double amount, const Event& event) { return event.time > 0 ? amount / event.time / 1e9 : 0; }

struct SortKey {
  std::string_view name;
  double (*value)(const Event&);
};

constexpr std::array<SortKey, 10> kSortKeys = {{
    {"self_time_total", [](const Event& it) { return it.self_time; }},
    {"time_total", [](const Event& it) { return it.time; }},
    {"time", [](const Event& it) { return it.time / static_cast<double>(it.count); }},
    {"count", [](const Event& it) { return static_cast<double>(it.count); }},
    {"flops", [](const Event& it) { return it.flops; }},
    {"gflops", [](const Event& it) { return rate(it.flops, it); }},
    {"bandwidth", [](const Event& it) { return rate(it.bytes, it); }},
    {"memory_usage", [](const Event& it) { return static_cast<double>(it.memory); }},
    {"self_memory_usage", [](const Event& it) { return static_cast<double>(it.self_memory); }},
    {"name", [](const Event& /*event*/) { return 0.0; }},
}};

/// PyTorch's keys also name a kind of device, as in "self_cuda_time_total". Its events then come first.
void sort(std::vector<Event>& events, const std::string& sort_by, const ir::Origin& origin) {
  std::string name = sort_by;
  std::optional<bool> on_gpu;
  for (const std::string_view kind : {"cpu_", "cuda_", "device_"}) {
    const size_t place = name.find(kind);
    if (place == std::string::npos) continue;
    name.erase(place, kind.size());
    on_gpu = kind != "cpu_";
  }
  const auto key = std::ranges::find(kSortKeys, name, &SortKey::name);
  if (key == kSortKeys.end()) {
    std::string known;
    for (const SortKey& other : kSortKeys) known.append(known.empty() ? "" : ", ").append(other.name);
    ir::fail(origin, "cannot sort by `{}`; the keys are {}", sort_by, known);
  }
  std::ranges::sort(events, {}, [&](const Event& it) {
    return std::tuple(on_gpu != it.device.is_cuda(), -key->value(it), std::string_view(it.name), it.start);
  });
}

std::string format_rate(double billions) {
  return billions > 0 ? fmt::format("{:.{}f}", billions, billions < 100 ? 1 : 0) : "";
}

std::string format_bytes(int64_t bytes) {
  const auto amount = static_cast<double>(bytes);
  if (std::abs(amount) >= 1e6) return fmt::format("{:.2f} MB", amount / 1e6);
  if (std::abs(amount) >= 1e3) return fmt::format("{:.2f} kB", amount / 1e3);
  return bytes != 0 ? fmt::format("{} B", bytes) : "";
}

int64_t width_of(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xc0) != 0x80; });
}

struct Column {
  std::string title;
  bool is_number;
  std::function<std::string(const Event&)> cell;
};

/// Columns with nothing in them are left out.
std::string lay_out(std::span<const Column> columns, std::span<const Event> events) {
  std::vector<std::string> lines(events.size() + 1);
  for (const auto& [title, is_number, cell] : columns) {
    std::vector<std::string> cells = {title};
    std::ranges::transform(events, std::back_inserter(cells), cell);
    if (!events.empty() && std::ranges::count(cells, "") == std::ssize(events)) continue;
    const int64_t width = width_of(std::ranges::max(cells, {}, width_of));
    for (size_t row = 0; row < cells.size(); ++row) {
      std::ranges::replace_if(cells[row], [](unsigned char letter) { return letter < ' '; }, ' ');
      const std::string padding(width - width_of(cells[row]), ' ');
      lines[row] += (is_number ? padding + cells[row] : cells[row] + padding) + "  ";
    }
  }
  std::string text;
  for (const std::string& line : lines) text += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
  return text;
}

}  // namespace

EventList EventList::key_averages() const {
  EventList sums;
  std::map<std::tuple<Event::Kind, std::string, std::string, std::string, std::string, std::string>, size_t> places;
  for (const Event& it : *this) {
    const auto [entry, is_new] =
        places.try_emplace({it.kind, it.name, it.scope, it.source, it.shapes, to_string(it.device)}, sums.size());
    if (is_new) {
      sums.push_back(it);
      continue;
    }
    Event& sum = sums[entry->second];
    sum.count += it.count;
    sum.time += it.time;
    sum.self_time += it.self_time;
    sum.flops += it.flops;
    sum.bytes += it.bytes;
    sum.memory += it.memory;
    sum.self_memory += it.self_memory;
  }
  return sums;
}

std::string EventList::table(const TableOptions& options, Location where) const {
  const ir::Origin origin = {"table", where.file_name(), static_cast<int>(where.line())};
  if (options.row_limit < -1) ir::fail(origin, "row_limit cannot be {}", options.row_limit);
  std::map<std::string, double> totals;
  for (const Event& event : *this) totals[to_string(event.device)] += event.self_time;
  std::vector<Event> rows = *this;
  sort(rows, options.sort_by, origin);
  if (options.row_limit >= 0 && options.row_limit < std::ssize(rows)) rows.resize(options.row_limit);

  const auto share = [&](const Event& it) {
    return it.self_time > 0 ? it.self_time / totals[to_string(it.device)] : 0;
  };
  const std::vector<Column> columns = {
      {"Name", false, [](const Event& it) { return it.kind == Event::Kind::Kernel ? it.name : "[" + it.name + "]"; }},
      {"Device", false,
       [&](const Event& it) { return totals.size() > 1 || it.device.is_cuda() ? to_string(it.device) : ""; }},
      {"Self %", true, [&](const Event& it) { return fmt::format("{:.1f}", 100 * share(it)); }},
      {"Self", true, [](const Event& it) { return format_duration(it.self_time); }},
      {"Total", true, [](const Event& it) { return format_duration(it.time); }},
      {"Average", true, [](const Event& it) { return format_duration(it.time / static_cast<double>(it.count)); }},
      {"Calls", true, [](const Event& it) { return std::to_string(it.count); }},
      {"GFLOP/s", true, [](const Event& it) { return format_rate(rate(it.flops, it)); }},
      {"GB/s", true, [](const Event& it) { return format_rate(rate(it.bytes, it)); }},
      {"Memory", true, [](const Event& it) { return format_bytes(it.memory); }},
      {"Self memory", true, [](const Event& it) { return format_bytes(it.self_memory); }},
      {"Scope", false, &Event::scope},
      {"Source", false, &Event::source},
      {"Shapes", false, &Event::shapes}};
  std::string text = lay_out(columns, rows);
  if (rows.size() < size()) text += fmt::format("and {} more\n", size() - rows.size());
  for (const auto& [device, seconds] : totals)
    text += fmt::format("Self time on {}: {}\n", device, format_duration(seconds));
  return text;
}

}  // namespace hagane::profiler
