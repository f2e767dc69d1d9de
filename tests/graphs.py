"""Small face recognisers in ONNX, written as various exporters leave them."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper


class Writer:
    def __init__(self, seed=0, dtype=np.float32):
        self.nodes, self.arrays, self.rng, self.dtype = [], [], np.random.default_rng(seed), dtype

    def __call__(self, operator, *inputs, **attributes):
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        self.nodes.append(helper.make_node(operator, names, [f"t{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def constant(self, values):
        values = np.asarray(values)
        values = values.astype(self.dtype if values.dtype.kind == "f" else np.int64)
        self.arrays.append(numpy_helper.from_array(values, f"w{len(self.arrays)}"))
        return self.arrays[-1].name

    def weights(self, *shape):
        return self.rng.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))

    def norm(self, x, channels):
        scale, variance = self.rng.uniform(0.7, 1.4, (2, channels))
        return self("BatchNormalization", x, scale, *0.1 * self.rng.standard_normal((2, channels)), variance)

    def layer(self, x, before, after, size=3, stride=1, groups=1, activation="PRelu"):
        kernel = 1.3 * self.weights(after, before // groups, size, size)
        x = self.norm(self("Conv", x, kernel, strides=[stride] * 2, pads=[size // 2] * 4, group=groups), after)
        if activation == "PRelu":
            return self("PRelu", x, self.rng.uniform(0, 0.4, (after, 1, 1)))
        return self(activation, x) if activation else x

    def save(self, path, shape, outputs, opset=14, **options):
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(self.dtype))
        results = [helper.make_tensor_value_info(name, kind, None) for name in outputs]
        graph = helper.make_graph(
            self.nodes, "g", [helper.make_tensor_value_info("x", kind, shape)], results, self.arrays
        )
        onnx.save(
            helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8), path, **options
        )
        return path


SCALINGS = {  # what the graph does first, and the (mean, deviation) that it must therefore be fed with
    "none": (lambda w, x: x, (127.5, 127.5)),
    "mxnet": (lambda w, x: w("Mul", w("Sub", x, 127.5), 1 / 128), (0, 1)),
    "divided": (lambda w, x: w("Add", -1.0, w("Div", w("Identity", x), 127.5)), (0, 1)),
    "batch norm": (lambda w, x: w("BatchNormalization", x, *np.outer([1, 0, 120, 60**2.0], np.ones(3))), (0, 1)),
    "fractions": (lambda w, x: w("Div", w("Sub", x, 0.5), 0.5), (0, 255)),
    "folded": (lambda w, x: w("Conv", x, np.eye(3)[..., None, None] / 127.5, -np.ones(3)), (0, 1)),
}


def recogniser(
    path, head="depthwise", scaling="none", batch="N", width=112, last=False, dtype=np.float32, seed=0, **options
):
    """A MobileFaceNet in miniature. Its `head` may be SFace's `dense` one, or `pooled` after an excitation."""
    w = Writer(seed, dtype)
    x = SCALINGS[scaling][0](w, w("Transpose", "x", perm=[0, 3, 1, 2]) if last else "x")
    x = w.layer(w.layer(w.layer(x, 3, 4, stride=2), 4, 4, stride=2, groups=4), 4, 8, stride=2, activation="Relu")
    x = w("Add", x, w.layer(w.layer(w.layer(x, 8, 12, 1), 12, 12, groups=12), 12, 8, 1, activation=None))
    x, cells = w.layer(x, 8, 16, stride=2), (7, width // 16)
    if head == "depthwise":
        x = w("Flatten", w.norm(w("Conv", x, w.weights(16, 1, *cells), group=16), 16))
        x = w.norm(w("Gemm", x, w.weights(24, 16), w.weights(24), transB=1), 24)
    elif head == "dense":
        x = w("Dropout", w.norm(x, 16))
        x = w("Transpose", x, perm=[0, 2, 3, 1]) if last else x
        x = w("Reshape", x, w("Concat", w("Slice", w("Shape", x), [0], [1]), [-1], axis=0))
        x = w("Add", w("MatMul", x, w.weights(24, 16 * 7 * cells[1]).T), w.weights(24))
    else:
        gate = w("Sigmoid", w("Conv", w("GlobalAveragePool", x), w.weights(16, 16, 1, 1)))
        x = w("MaxPool", w("HardSwish", w("Mul", gate, x)), kernel_shape=[3, 3], pads=[1] * 4)
        x = w("Gemm", w("ReduceMean", x, axes=[2, 3], keepdims=0), w.weights(24, 16).T)
        x = w("Div", x, w("Clip", w("ReduceL2", x, axes=[1]), 1e-12))
    return w.save(path, [batch, 112, width, 3] if last else [batch, 3, 112, width], [x], **options)


def directly(path, faces, mean=127.5, deviation=127.5):
    """onnxruntime's own answer, a face at a time."""
    session = onnxruntime.InferenceSession(path)
    (given,), rows = session.get_inputs(), []
    for face in (faces - np.float32(mean)) / np.float32(deviation):
        face = face[:, 8:104] if 96 in given.shape else face
        face = face if given.shape[-1] == 3 else face.transpose(2, 0, 1)
        batch = np.stack([face] * (given.shape[0] if isinstance(given.shape[0], int) else 1))
        rows.append(session.run(None, {given.name: batch.astype("f2" if "16" in given.type else "f4")})[0][0])
    return np.float32(rows)
