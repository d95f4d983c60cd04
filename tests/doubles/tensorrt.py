"""TensorRT's module in each version's form. An engine is its graph, run by ONNX Runtime."""

import copy
import ctypes
import enum
import json
import math
import weakref

import numpy as np
import onnx
import onnxruntime

from doubles.cuda import module_of
from doubles.faults import with_wrong_results, wrong_results
from doubles.gpu import Recording, require

VERSIONS = {
    "8.6.1": "tensorrt",
    "10.0.1": "tensorrt",
    "10.16.1": "tensorrt",
    "11.4.0": "tensorrt",
    "1.7.1": "tensorrt_rtx",
}
# JetPack 5's. NVIDIA has not published its bindings apart from its libraries.
OLDEST = "8.5.2"
STRATEGY = "DynamicShapesKernelSpecializationStrategy"
# A run's time: as a rule, with TensorRT-RTX's fallback kernels, and on a GPU that is still cold.
RUN_MS, FALLBACK_MS, COLD_MS, COLD_RUNS = 2, 5, 100, 20


def _enum(name, members, start=0):
    return enum.IntEnum(name, members, start=start)


def _shape(value):
    return tuple(size.dim_value or -1 for size in value.type.tensor_type.shape.dim)


def _settled_shapes(content, inputs):
    """Each input's and output's shape, with -1 where only the data decides."""
    model = onnx.load_from_string(content)
    del model.graph.value_info[:]
    for value in model.graph.input:
        for dim, size in zip(value.type.tensor_type.shape.dim, inputs[value.name], strict=True):
            dim.dim_value = size
    for value in model.graph.output:
        value.type.tensor_type.ClearField("shape")
    graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    return {value.name: _shape(value) for value in (*graph.input, *graph.output)}


class IOutputAllocator:
    """Its callbacks are the subclass's. The real base shows none of them either."""

    def __init__(self):
        self._is_initialised = True


class IProfiler:
    def __init__(self):
        self._is_initialised = True


def _has_fp16_scales(model):
    halves = {t.name for t in model.graph.initializer if t.data_type == onnx.TensorProto.FLOAT16}
    return any(n.op_type == "QuantizeLinear" and n.input[1] in halves for n in model.graph.node)


def _with_plugins_resolved(model):
    """A loaded library names the standard operator that its plugin computes; see squash.c."""
    getenv = ctypes.CDLL(None).getenv
    getenv.restype = ctypes.c_char_p
    for node in (node for node in model.graph.node if not onnx.defs.has(node.op_type)):
        if not (standard := getenv(f"PLUGIN_{node.op_type}".encode())):
            return None
        node.domain, node.op_type = "", standard.decode()
    return model


def _unparsed(model, version):
    """Why this version's parser refuses the graph, if it does."""
    if not _with_plugins_resolved(copy.deepcopy(model)):
        return "Plugin not found, are the plugin name, version, and namespace correct?"
    if version.startswith("8.") and _has_fp16_scales(model):
        return "a scale must be FP32"
    if version == OLDEST and "LayerNormalization" in (n.op_type for n in model.graph.node):
        return "no importer for LayerNormalization"
    return None


class _Strict:
    """Like a real binding, it refuses to set an attribute that it does not have."""

    def __setattr__(self, name, value):
        require(name.startswith("_") or hasattr(type(self), name), f"no attribute {name}")
        super().__setattr__(name, value)


def _described_layers(graph):
    makers = {output: node.op_type for node in graph.node for output in node.output}
    types = {value.name: value.type.tensor_type.elem_type for value in graph.value_info}
    is_fp8 = any(each.data_type == onnx.TensorProto.FLOAT8E4M3FN for each in graph.initializer)
    for node in (node for node in graph.node if node.op_type in ("Conv", "Gemm", "MatMul")):
        kind = "Row major linear FP32"
        if is_fp8 and makers.get(node.input[1]) == "DequantizeLinear":
            kind = "Row major linear FP8"
        elif all(makers.get(name) == "DequantizeLinear" for name in node.input[:2]):
            kind = "Thirty-two wide channel vectorized row major Int8 format"
        elif types.get(node.input[0]) == onnx.TensorProto.FLOAT16:
            kind = "Channel major FP16 format where channel % 8 == 0"
        inputs, metadata = [{"Format/Datatype": kind}], f"[ONNX Layer: {node.name}]"
        yield {
            "Name": f"kernel of {node.name}",
            "LayerType": "CaskConvolution",
            "Inputs": inputs,
            "Metadata": metadata,
        }


def _remembering(run):
    """Timing runs the same inputs hundreds of times."""
    last = [None, None]

    def run_once(names, inputs):
        asked = [names, *((each.shape, each.tobytes()) for each in inputs.values())]
        if asked != last[0]:
            last[:] = asked, run(names, inputs)
        return last[1]

    return run_once


def _has_pairs(graph):
    return any(node.op_type == "QuantizeLinear" for node in graph.node)


def _recording(gpu, graph, run_ms):
    """A real engine's, or else one made up from the graph."""
    if graph.name in gpu.recordings:
        return gpu.recordings[graph.name]
    layers = list(_described_layers(graph))
    run_ms /= gpu.int8_speed if _has_pairs(graph) else 1
    return Recording(layers, [(layer["Name"], run_ms / len(layers)) for layer in layers], run_ms)


def _building(gpu, version, enums):
    is_rtx, stamp = VERSIONS.get(version, "tensorrt") == "tensorrt_rtx", f"{version} {gpu.name}"
    has_dla = version.startswith(("8.", "10."))

    class ILogger:
        Severity = _enum("Severity", "INTERNAL_ERROR ERROR WARNING INFO VERBOSE")

    class Logger(ILogger):
        WARNING = ILogger.Severity.WARNING

        def __init__(self, least):
            pass

        def log(self, severity, message):
            print(message)

    class ITensor:
        name = None
        if has_dla:

            def set_dynamic_range(self, least, most):
                gpu.ranges[self.name] = (least, most)
                return True

    def tensor_named(name):
        tensor = ITensor()
        tensor.name = name
        return tensor

    class ILayer(_Strict):
        name = num_outputs = None
        if has_dla:

            def _pin(self, kind):
                gpu.pinned[self.name] = self._pinned[self.name] = kind

            precision = property(fset=_pin)

        def get_output(self, index):
            return tensor_named(self._node.output[index])

    class INetworkDefinition:
        num_inputs = property(lambda self: len(self._model.graph.input))
        num_layers = property(lambda self: len(self._model.graph.node))

        def get_input(self, index):
            return tensor_named(self._model.graph.input[index].name)

        def get_layer(self, index):
            layer = ILayer()
            layer._node, layer._pinned = self._model.graph.node[index], self._pinned
            layer.name, layer.num_outputs = layer._node.name, len(layer._node.output)
            return layer

    class OnnxParser:
        num_errors = 0

        def __init__(self, network, logger):
            self._network = network

        def parse(self, model):
            self._network._model = onnx.load_from_string(model)
            self._reason = _unparsed(self._network._model, version)
            self.num_errors = int(bool(self._reason))
            return not self._reason

        def get_error(self, index):
            error = ParserError()
            error._reason = [self._reason][index]
            return error

    class ParserError:
        def desc(self):
            return self._reason

        def node(self):
            return 0

        if not version.startswith("8."):
            node_name = node

    class IOptimizationProfile:
        def __init__(self):
            self._shapes = {}

        def set_shape(self, name, *shapes):
            self._shapes[name] = shapes

    class ITimingCache:
        def serialize(self):
            return self._content + b"+"

    class IBuilderConfig(_Strict):
        profiling_verbosity = None
        if version != OLDEST:
            builder_optimization_level = hardware_compatibility_level = None
        if has_dla:
            default_device_type = DLA_core = None

        def __init__(self):
            self._flags, self._limits, self._targets = {"TF32"}, {}, {}
            self._profile, self._cache = {}, None
            gpu.configs.append(self)

        def set_flag(self, flag):
            self._flags.add(flag.name)

        def clear_flag(self, flag):
            self._flags.remove(flag.name)

        def set_memory_pool_limit(self, pool, size):
            self._limits[pool.name] = size

        def add_optimization_profile(self, profile):
            self._profile = profile._shapes
            return 0

        def create_timing_cache(self, content):
            cache = ITimingCache()
            cache._content = content or stamp.encode()
            return cache

        def set_timing_cache(self, cache, ignore_mismatch):
            self._cache = cache
            return ignore_mismatch or cache._content.startswith(stamp.encode())

        if is_rtx:
            num_compute_capabilities = 0

            def set_compute_capability(self, capability, index):
                self._targets[index] = capability.name
                return index < self.num_compute_capabilities

    class Builder:
        if has_dla:
            num_DLA_cores = gpu.dla_cores

        def __init__(self, logger):
            self._logger = logger

        def create_network(self, flags):
            (kind,) = enums["NetworkDefinitionCreationFlag"]
            require(flags or kind.name != "EXPLICIT_BATCH", "an implicit batch")
            network = INetworkDefinition()
            network._pinned = {}
            network._is_typed = flags == 1 << kind and kind.name == "STRONGLY_TYPED"
            return network

        def create_builder_config(self):
            return IBuilderConfig()

        def create_optimization_profile(self):
            return IOptimizationProfile()

        def build_serialized_network(self, network, config):
            if gpu.fails("build"):
                self._logger.log(ILogger.Severity.ERROR, "no implementation for node stem")
                return None
            is_on_dla = getattr(config, "DLA_core", None) is not None
            require(not (network._is_typed and is_on_dla), "strong types on DLA")
            require(network._is_typed or has_dla, "no strong types, where there is nothing else")
            require(not (network._is_typed and config._flags & {"FP16", "INT8"}), "types and flags")
            operators = {node.op_type for node in network._model.graph.node}
            is_told = network._is_typed or "INT8" in config._flags
            require(is_told or "QuantizeLinear" not in operators, "Q/DQ without the INT8 flag")
            if gpu.refuses_fp16_scales and _has_fp16_scales(network._model):
                self._logger.log(ILogger.Severity.ERROR, "no implementation for FP16 scales")
                return None
            gpu.while_building()
            if is_on_dla:
                require("QuantizeLinear" not in operators, "Q/DQ on DLA")
                require(all(len(set(s)) == 1 for s in config._profile.values()), "dynamic DLA")
            for warning in gpu.warnings:
                self._logger.log(ILogger.Severity.WARNING, warning)
            for value in network._model.graph.input:
                require(value.name in config._profile or -1 not in _shape(value), "no profile")
            host_code = "VERSION_COMPATIBLE" in config._flags
            header = {"stamp": stamp, "profile": config._profile, "host_code": host_code}
            if gpu.faults:
                halves = "FP16" in config._flags
                header["wrong"] = wrong_results(gpu.faults, network._model, halves, network._pinned)
            return memoryview(
                json.dumps(header).encode() + b"\n" + network._model.SerializeToString()
            )

    return [
        *(ILogger, Logger, ITensor, ILayer, INetworkDefinition, OnnxParser, ParserError),
        *(IOptimizationProfile, ITimingCache, IBuilderConfig, Builder),
    ]


def _running(gpu, version, enums, severity):
    is_rtx = VERSIONS.get(version, "tensorrt") == "tensorrt_rtx"

    class IRuntimeConfig(_Strict):
        dynamic_shapes_kernel_specialization_strategy = None

    class IExecutionContext:
        profiler = None

        def __init__(self, engine, config):
            self._engine, self._shapes, self._addresses, self._queued = engine, None, {}, []
            self._told, self._allocators = {}, {}
            self._has_run = False  # with its present shapes
            self._config = config and weakref.ref(config)
            strategy = config and config.dynamic_shapes_kernel_specialization_strategy
            is_eager = is_rtx and strategy is enums[STRATEGY].EAGER
            is_dynamic = -1 in engine.get_tensor_shape(engine._inputs[0])
            run_ms = FALLBACK_MS if is_rtx and is_dynamic and not is_eager else RUN_MS
            self._recording = _recording(gpu, engine._graph, run_ms)
            gpu.tensorrt_objects.add(self)

        def set_input_shape(self, name, shape):
            require(not self._queued, "a shape set while a run is queued")
            engine = self._engine
            least, _, most = engine.get_tensor_profile_shape(name, 0)
            if not all(a <= b <= c for a, b, c in zip(least, shape, most, strict=True)):
                return False
            self._has_run = False
            self._told[name] = tuple(shape)
            if len(self._told) == len(engine._inputs):
                self._shapes = _settled_shapes(engine._content, self._told)
            return True

        def set_output_allocator(self, name, allocator):
            require(allocator._is_initialised, "an allocator whose base was not initialised")
            self._allocators[name] = weakref.ref(allocator)
            return True

        def _array(self, name, shape):
            dtype = self._engine._dtype(name)
            raw = gpu.device_bytes(self._addresses.get(name), math.prod(shape) * dtype.itemsize)
            return raw.view(dtype).reshape(shape)

        def _size_outputs(self, names, stream):
            """Wait for the GPU, as TensorRT does, and ask for memory for these outputs."""
            gpu.run(stream)
            inputs = {name: self._array(name, self._shapes[name]) for name in self._told}
            results = dict(zip(names, self._engine._run(names, inputs), strict=True))
            for name, result in results.items():
                allocator = self._allocators.get(name, lambda: None)()
                require(allocator, "an output of unknown size with no living allocator")
                asked = (name, 0, max(result.nbytes, 1), 256)
                if version.startswith(("8.", "10.0")):
                    self._addresses[name] = allocator.reallocate_output(*asked)
                else:
                    self._addresses[name] = allocator.reallocate_output_async(*asked, stream)
                allocator.notify_shape(name, result.shape)
            return {name: result.shape for name, result in results.items()}

        def get_tensor_shape(self, name):
            return self._shapes[name] if self._shapes else self._engine.get_tensor_shape(name)

        def set_tensor_address(self, name, address):
            require(type(address) is int, "an address that is not an int")
            self._addresses[name] = address
            return not gpu.fails("set_tensor_address")

        def execute_async_v3(self, stream_handle):
            if gpu.fails("execute_async_v3"):
                return False
            require(self._shapes, "an input shape that is not set")
            require(not self._config or self._config(), "a runtime config freed before its context")
            is_captured = gpu.is_capturing(stream_handle)
            if is_captured:
                require(self._has_run, "a capture before the first run with these shapes")
                if gpu.engines_synchronise:
                    require(not is_rtx, "a capture of an engine that said it cannot be captured")
                    gpu.invalidate_capture()
                    return False
            self._has_run = True
            unsized = [name for name, shape in self._shapes.items() if -1 in shape]
            sized = self._size_outputs(unsized, stream_handle) if unsized else {}
            arrays = {n: self._array(n, shape) for n, shape in (self._shapes | sized).items()}
            run, queued = self._engine._run, self._queued
            inputs = {name: self._engine._graph_dtype(name) for name in self._engine._inputs}
            outputs = [name for name in arrays if name not in inputs]
            context, shapes = weakref.ref(self), self._shapes
            run_ms = self._recording.run_ms + (0 if is_captured else gpu.launch_ms)
            is_quantised = _has_pairs(self._engine._graph)
            if self.profiler:
                require(self.profiler._is_initialised, "a profiler whose base was not initialised")
                require(not is_captured, "a capture with a profiler")
                for name, ms in self._recording.layer_ms:
                    self.profiler.report_layer_time(name, ms)

            def work():
                results = run(outputs, {n: arrays[n].astype(inputs[n]) for n in inputs})
                for name, result in zip(outputs, results, strict=True):
                    arrays[name][:] = result
                if is_quantised:
                    gpu.spoil({name: arrays[name] for name in outputs})
                if is_captured:
                    is_intact = context() and context()._shapes is shapes
                    require(is_intact, "a graph whose context has changed or gone")
                else:
                    queued.pop()
                gpu.history.append("ran")
                gpu.clock_ms += run_ms if gpu.history.count("ran") > COLD_RUNS else COLD_MS

            if not is_captured:
                queued.append(work)
                gpu.history.append("run")
            gpu.queue(stream_handle, work, writes=self._addresses.values())
            return True

        if is_rtx:

            def is_stream_capturable(self, stream):
                require(type(stream) is int, "a stream that is not a handle")
                return not gpu.engines_synchronise

    class EngineInspector:
        def get_engine_information(self, layout):
            return json.dumps({"Layers": _recording(gpu, self._graph, RUN_MS).layers})

    class ICudaEngine:
        num_io_tensors = None
        if version.startswith(("8.", "10.0")):
            device_memory_size = 4096
        else:
            device_memory_size_v2 = 4096

        def __init__(self, header, content):
            model = _with_plugins_resolved(onnx.load_from_string(content))
            require(model, "an engine whose plugin is not loaded")
            self._graph, self._profile = model.graph, header["profile"]
            self._content = content = model.SerializeToString()
            if wrong := header.get("wrong"):
                content = with_wrong_results(content, wrong)
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = 1
            options.add_session_config_entry("session.disable_quant_qdq", "1")
            self._run = _remembering(onnxruntime.InferenceSession(content, options).run)
            self._inputs = [value.name for value in self._graph.input]
            # In another order than the graph's, as TensorRT may have them.
            self._values = {v.name: v for v in reversed([*self._graph.input, *self._graph.output])}
            self.num_io_tensors = len(self._values)
            gpu.tensorrt_objects.add(self)

        def get_tensor_name(self, index):
            return list(self._values)[index]

        def get_tensor_mode(self, name):
            return enums["TensorIOMode"]["INPUT" if name in self._inputs else "OUTPUT"]

        def get_tensor_dtype(self, name):
            own = self._dtype(name).name
            return enums["DataType"][{"float32": "FLOAT", "float16": "HALF"}.get(own, own.upper())]

        def _dtype(self, name):
            own = self._graph_dtype(name)
            return np.dtype(np.int32) if own == np.int64 and version.startswith("8.") else own

        def _graph_dtype(self, name):
            kind = self._values[name].type.tensor_type.elem_type
            return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(kind))

        def get_tensor_shape(self, name):
            return _shape(self._values[name])

        def get_tensor_profile_shape(self, name, index):
            return self._profile.get(name) or [self.get_tensor_shape(name)] * 3

        def create_execution_context(self, runtime_config=None):
            if gpu.fails("create_execution_context"):
                return None
            return IExecutionContext(self, runtime_config)

        if is_rtx:

            def create_runtime_config(self):
                if gpu.fails("create_runtime_config"):
                    return None
                gpu.tensorrt_objects.add(config := IRuntimeConfig())
                return config

        def create_engine_inspector(self):
            inspector = EngineInspector()
            inspector._graph = self._graph
            return inspector

    class Runtime(_Strict):
        if version != OLDEST:
            engine_host_code_allowed = False
        if version.startswith(("8.", "10.")):
            DLA_core = property(fset=lambda self, core: gpu.history.append(f"DLA core {core}"))

        def __init__(self, logger):
            self._logger = logger
            gpu.tensorrt_objects.add(self)

        def deserialize_cuda_engine(self, plan):
            header, _, content = plan.partition(b"\n")
            header = json.loads(header) if header.startswith(b"{") else {}
            is_allowed = not header.get("host_code") or self.engine_host_code_allowed
            if header.get("stamp") != f"{version} {gpu.name}" or not is_allowed:
                self._logger.log(severity.ERROR, "the plan is not compatible")
                return None
            return ICudaEngine(header, content)

    classes = [
        IExecutionContext,
        IOutputAllocator,
        IProfiler,
        EngineInspector,
        ICudaEngine,
        Runtime,
    ]
    return [*classes, IRuntimeConfig] if is_rtx else classes


def tensorrt(gpu, version):
    levels = "NONE AMPERE_PLUS" + (
        "" if version.startswith(("8.", "10.0")) else " SAME_COMPUTE_CAPABILITY"
    )
    flags = "TF32" if version == OLDEST else "TF32 VERSION_COMPATIBLE"
    kind = "EXPLICIT_BATCH" if version.startswith("8.") else "STRONGLY_TYPED"
    if version.startswith(("8.", "10.")):
        flags += " FP16 INT8 GPU_FALLBACK PREFER_PRECISION_CONSTRAINTS"
    enums = [
        _enum("NetworkDefinitionCreationFlag", kind, int(version.startswith("10."))),
        _enum("BuilderFlag", flags),
        _enum("ProfilingVerbosity", "DETAILED"),
        _enum("MemoryPoolType", "WORKSPACE"),
        _enum("DataType", "FLOAT HALF INT8 INT32 BOOL UINT8" + " INT64" * (version[:2] != "8.")),
        _enum("TensorIOMode", "INPUT OUTPUT"),
        _enum("LayerInformationFormat", "JSON"),
    ]
    if version != OLDEST:
        enums.append(_enum("HardwareCompatibilityLevel", levels))
    if VERSIONS.get(version, "tensorrt") == "tensorrt_rtx":
        enums.append(_enum("ComputeCapability", "CURRENT SM75 SM80 SM86 SM89 SM120 SM121"))
        enums.append(_enum(STRATEGY, "LAZY EAGER NONE"))
    if version.startswith(("8.", "10.")):
        enums.append(_enum("DeviceType", "GPU DLA"))
    members = {each.__name__: each for each in enums}
    members |= {each.__name__: each for each in _building(gpu, version, members)}
    running = _running(gpu, version, members, members["ILogger"].Severity)
    members |= {each.__name__: each for each in running}
    others = {"__version__": version, "float16": "float16", "float32": "float32"}
    others["init_libnvinfer_plugins"] = lambda logger, namespace: gpu.plugins.append(namespace)
    return module_of(VERSIONS.get(version, "tensorrt"), members | others)
