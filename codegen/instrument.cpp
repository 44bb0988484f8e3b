#include "codegen/instrument.h"

#include "codegen/report/program_stages.h"
#include "codegen/verify/verify.h"

namespace hagane::codegen {
namespace {

using Wrapper = runtime::Instruments::Wrapper;

Wrapper nest(Wrapper outer, Wrapper inner) {
  if (!inner) return outer;
  return [outer = std::move(outer), inner = std::move(inner)](const runtime::WatchedCall& watched,
                                                              const std::function<void()>& call) {
    outer(watched, [&] { inner(watched, call); });
  };
}

}  // namespace

std::shared_ptr<const runtime::Instruments> instruments_for(const LinkedProgram& program,
                                                            std::optional<ir::Graph> captured,
                                                            const passes::PassLog& log, const Tuning& tuning) {
  runtime::Instruments instruments = {.label = std::bind_front(&Blueprint::label, program.blueprint)};
  if (log.makes_report) instruments.around = report_program(program, log);
  if (captured)
    instruments.around = nest(verifier(program, std::move(*captured), tuning), std::move(instruments.around));
  return std::make_shared<const runtime::Instruments>(std::move(instruments));
}

}  // namespace hagane::codegen
