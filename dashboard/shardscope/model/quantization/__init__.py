"""Reading a checkpoint's quantization config: which module is stored in which format."""
