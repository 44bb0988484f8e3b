#include <stdio.h>

#include "runtime/aot/session.h"

int64_t hagane_evaluate(const HaganeModel* model, int64_t size, const int64_t* symbols, bool* overflowed) {
  const struct AotTerm* const term = part_at(model, size);
  if (term->kind == kAotConstant) return term->left;
  if (term->kind == kAotSymbol) return symbols[term->left];
  const int64_t a = hagane_evaluate(model, term->left, symbols, overflowed);
  const int64_t b = hagane_evaluate(model, term->right, symbols, overflowed);
  int64_t result = 0;
  switch (term->kind) {
    case kAotAdd: *overflowed |= __builtin_add_overflow(a, b, &result); return result;
    case kAotMultiply: *overflowed |= __builtin_mul_overflow(a, b, &result); return result;
    case kAotFloorDivide: return b > 0 ? a / b - (a % b < 0) : 0;
    case kAotModulo: return b > 0 ? a % b + (a % b < 0 ? b : 0) : 0;
    case kAotMin: return a < b ? a : b;
    default: return a < b ? b : a;
  }
}

static HaganeStatus refuse_sizes(const HaganeModel* model, const struct AotProgram* program, const int64_t* symbols,
                                 const char* need) {
  const int64_t* const names = part_at(model, program->symbol_names.offset);
  char given[256] = "";
  for (int64_t i = 0; i < program->symbol_names.count; ++i) {
    const size_t used = strlen(given);
    snprintf(given + used, sizeof(given) - used, "%s%s = %lld", i > 0 ? ", " : "",
             (const char*)part_at(model, names[i]), (long long)symbols[i]);
  }
  return hagane_fail(HAGANE_BAD_ARGUMENT, "the program needs %s, but has %s", need, given);
}

HaganeStatus hagane_check_sizes(const HaganeModel* model, const struct AotProgram* program, const int64_t* symbols) {
  if (symbols == NULL && program->symbol_names.count > 0) return hagane_fail(HAGANE_BAD_ARGUMENT, "the sizes are null");
  for (int64_t i = 0; i < program->symbol_names.count; ++i) {
    if (symbols[i] < 0) return refuse_sizes(model, program, symbols, "sizes that are not negative");
  }
  const struct AotConstraint* const constraints = part_at(model, program->constraints.offset);
  for (const struct AotConstraint* it = constraints; it != constraints + program->constraints.count; ++it) {
    bool overflowed = false;
    const int64_t left = hagane_evaluate(model, it->left, symbols, &overflowed);
    const int64_t right = hagane_evaluate(model, it->right, symbols, &overflowed);
    if (overflowed) return refuse_sizes(model, program, symbols, "sizes whose products fit in 64 bits");
    const bool holds = it->relation == kAotLessOrEqual ? left <= right : (left == right) == (it->relation == kAotEqual);
    if (!holds) return refuse_sizes(model, program, symbols, part_at(model, it->text));
  }
  return HAGANE_OK;
}

HaganeStatus hagane_output_shape(const HaganeModel* model, int output, const int64_t* sizes, int64_t* shape) {
  if (model == NULL || shape == NULL) return hagane_fail(HAGANE_BAD_ARGUMENT, "the model or the shape is null");
  const struct AotDescription* const description = model->description;
  if (description->version != HAGANE_AOT_VERSION)
    return hagane_fail(HAGANE_WRONG_VERSION, "the object is of another version than this runtime");
  if (output < 0 || output >= description->output_shapes.count)
    return hagane_fail(HAGANE_BAD_ARGUMENT, "the model has no output %d", output);
  const HaganeStatus status = hagane_check_sizes(model, part_at(model, description->main), sizes);
  if (status != HAGANE_OK) return status;

  const struct AotList* const shapes = part_at(model, description->output_shapes.offset);
  const int64_t* const terms = part_at(model, shapes[output].offset);
  bool overflowed = false;
  for (int64_t axis = 0; axis < shapes[output].count; ++axis)
    shape[axis] = hagane_evaluate(model, terms[axis], sizes, &overflowed);
  return overflowed ? hagane_fail(HAGANE_BAD_ARGUMENT, "a size does not fit in 64 bits") : HAGANE_OK;
}
