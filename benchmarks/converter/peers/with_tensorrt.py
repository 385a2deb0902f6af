"""TensorRT-RTX's bare parse and build of a BERT file, for batches of 1 to 32 and 1 to 512 tokens."""

import sys
from pathlib import Path

import tensorrt_rtx as trt

if __name__ == "__main__":
    logger = trt.Logger(trt.Logger.ERROR)
    builder = trt.Builder(logger)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse_from_file(sys.argv[1]):
        raise SystemExit(str(parser.get_error(0)))
    config, profile = builder.create_builder_config(), builder.create_optimization_profile()
    for index in range(network.num_inputs):
        profile.set_shape(network.get_input(index).name, (1, 1), (8, 128), (32, 512))
    config.add_optimization_profile(profile)
    Path(sys.argv[2]).write_bytes(builder.build_serialized_network(network, config))
