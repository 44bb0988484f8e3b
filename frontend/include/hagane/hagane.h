#pragma once

// All of Hagane.

#include <hagane/autograd.h>
#include <hagane/compile.h>
#include <hagane/setting.h>
#include <hagane/tensor.h>
#include <hagane/threads.h>
