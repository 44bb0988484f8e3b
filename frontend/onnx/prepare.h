#pragma once

#include <set>

#include "frontend/onnx/format.h"

namespace hagane::onnx {

/// Puts the nodes in an order in which they can run, drops what no output needs, and notes where each value is last
/// used. Refuses cycles, of nodes or of functions, and values that are defined twice or never.
void arrange(Document& document, const detail::File& file);

/// Throws one Error that lists every op and type of an arranged document that cannot be imported.
void require_support(const Document& document, const detail::File& file);

/// The values of a supported document on whose elements, and not only sizes, a shape or an axis depends.
std::set<std::string> values_that_decide_sizes(const Document& document);

}  // namespace hagane::onnx
