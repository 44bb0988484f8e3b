// The arithmetic members of Tensor. tensor.h includes this inside the class.
