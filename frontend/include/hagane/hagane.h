#pragma once

// All of Hagane.

#include <hagane/autograd.h>
#include <hagane/compile.h>
#include <hagane/files.h>
#include <hagane/nn.h>
#include <hagane/ops.h>
#include <hagane/optim.h>
#include <hagane/setting.h>
#include <hagane/tensor.h>
#include <hagane/threads.h>
