#pragma once

// All of Hagane.

#include <hagane/amp.h>
#include <hagane/anomaly.h>
#include <hagane/autograd.h>
#include <hagane/block.h>
#include <hagane/checkpoint.h>
#include <hagane/compile.h>
#include <hagane/cuda.h>
#include <hagane/data.h>
#include <hagane/data_parallel.h>
#include <hagane/dispatch.h>
#include <hagane/distributed.h>
#include <hagane/engine.h>
#include <hagane/export.h>
#include <hagane/files.h>
#include <hagane/function.h>
#include <hagane/image_layers.h>
#include <hagane/image_ops.h>
#include <hagane/library.h>
#include <hagane/nn.h>
#include <hagane/onnx.h>
#include <hagane/ops.h>
#include <hagane/optim.h>
#include <hagane/profiler.h>
#include <hagane/quantization.h>
#include <hagane/setting.h>
#include <hagane/sparse.h>
#include <hagane/tensor.h>
#include <hagane/threads.h>
#include <hagane/training_state.h>
#include <hagane/transforms.h>
