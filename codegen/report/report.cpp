#include "codegen/report/report.h"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace hagane::codegen {

/// page.html with its style and its scripts, as the build has joined them.
extern const char* const kReportPage;

void Report::add(std::string_view stage, std::string_view extension, std::string_view text) {
  const std::scoped_lock lock(mutex_);
  if (const auto old = std::ranges::find(stages_, stage, &Stage::name); old != stages_.end() && extension == "json") {
    old->text = text;
  } else {
    stages_.push_back({std::string(stage), std::string(extension), std::string(text)});
  }
}

std::string Report::html() const {
  const std::scoped_lock lock(mutex_);
  nlohmann::json data = {{"title", title_}, {"stages", nlohmann::json::array()}};
  for (const auto& [name, extension, text] : stages_)
    data["stages"].push_back({{"name", name}, {"extension", extension}, {"text", text}});

  constexpr std::string_view kPlace = "STAGES_AS_JSON";
  const std::string_view page = kReportPage;
  const size_t place = page.find(kPlace);
  std::string html(page.substr(0, place));
  // Without a `<`, no text of the user's can end the script that holds it.
  for (const char letter : data.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace)) {
    if (letter == '<') {
      html += "\\u003c";
    } else {
      html += letter;
    }
  }
  return html.append(page.substr(place + kPlace.size()));
}

}  // namespace hagane::codegen
