"""Spellings of each op that `fuse` has a rule for. x and y are floats, m is a mask, and i has a label for each row."""

_UNARY_NAMES = (
    "abs neg square sqrt rsqrt reciprocal exp expm1 log log1p log2 log10 sin cos tan asin acos atan sinh cosh tanh "
    "atanh sigmoid sign floor ceil"
)
_UNARY_PRIMITIVES = "Abs Neg Square Sqrt Rsqrt Exp Log Sin Cos ACos Atan Tanh Sigmoid Softplus ReLU"
_BINARY_NAMES = "add sub mul div maximum minimum atan2 less less_equal greater greater_equal not_equal eq"


def _split_lines(text):
    return [expression.strip() for line in text.strip().splitlines() for expression in line.split(";")]


# These are also checked at ties, zeros, infinities and NaN.
ELEMENTWISE = [
    *(f"ops.{name}(x)" for name in _UNARY_NAMES.split()),
    *(f"ops.{name}(x, y)" for name in _BINARY_NAMES.split()),
    *_split_lines("""
    x ** 2; x ** 3; x ** -1; abs(x) ** 1.5; abs(x) ** 0.3; 2 ** x; 1 - x; 2 / x; -x
    ops.maximum(x, 0.5); ops.minimum(0.5, x); ops.relu(x); ops.logsigmoid(x); ops.leaky_relu(x); ops.hardtanh(x)
    ops.clamp(x, 0, 1); x.clip(0.0, None); x.clamp(max=1.0); ops.clamp(x, 1.0, -1.0); ops.clip_by_value(x, 0.0, 1.0)
    ops.where(x > y, x, y); ops.where(x > 0, x, 0.0); x.masked_fill(m, 2.0); ops.stop_gradient(x) * x
    ops.isnan(x); ops.isinf(x); ops.isfinite(x); ops.nan_to_num(x, 1.0, 2.0, 3.0); ops.stop_gradient(x).astype(ms.bool_)
    """),
]
OTHER_SPELLINGS = [
    *(f"x.{name}()" for name in _UNARY_NAMES.split()),
    *(f"x.{name}(y)" for name in _BINARY_NAMES.split()),
    *(f"mint.{name}(x)" for name in _UNARY_NAMES.split() if name not in ("log2", "log10", "asin", "acos", "atan")),
    *(f"mint.{name}(x, y)" for name in _BINARY_NAMES.split() if name != "atan2"),
    *(f"ops.{name}()(x)" for name in _UNARY_PRIMITIVES.split()),
    *_split_lines("""
    x ** y; x.pow(2); mint.pow(x, 2); ops.Pow()(x, 2.0); ops.RealDiv()(x, y); ops.addn([x, y, x]); ops.exp2(x)
    mint.add(x, y, alpha=2); ops.subtract(x, y, alpha=2); ops.SquaredDifference()(x, y); ops.logaddexp(x, y)
    ops.softplus(x, 2, 1); ops.silu(x); nn.Sigmoid()(x); nn.ReLU()(x - 0.5)
    mint.clamp(x, min=0.5); ops.clamp(x, y, y + 0.25); mint.where(m, x, y); ops.select(m, x, y); x.where(m, y)
    ops.where(m, 2.0, 1.0) * x; ops.zeros_like(x) + ops.ones_like(y) * x; ops.full_like(x, 3) * x; x * Tensor(0.5)
    (m & (x > y)) | ~m; m ^ (x > y); ops.logical_not(m); m * (x > 0.5); x.half() * 2; x.float() + m.float()
    ops.cast(ops.stop_gradient(x) * 4, ms.int32); x.to(ms.float64); x.astype("float16"); m.type_as(x); x.copy(); x * m
    """),
]
REDUCTIONS = _split_lines("""
    x.sum(); x.sum(1); x.sum(axis=(0, 1), keepdims=True); x.sum(dim=-1, keepdim=True); ops.sum(x, 0); mint.sum(x, 1)
    ops.ReduceSum(True)(x, 1); ops.reduce_sum(x); m.sum(); m.sum(1); ops.sum(m); (i * 1).astype(ms.int64).sum()
    x.mean(); x.mean(0); x.mean(axis=1, keep_dims=True); x.mean(1, True); ops.mean(x, 1); mint.mean(x, 1)
    x.max(); x.min(); x.max(axis=1); x.min(axis=0, keepdims=True); x.max(axis=(0, 1)); x.max(1)[0]; x.min(1, True)[0]
    x.max(dim=1)[0]; ops.max(x, 1)[0]; ops.min(x, 0)[1]; ops.amax(x, 1); x.amin(0); ops.ReduceMax(True)(x, -1)
    mint.max(x); mint.max(x, 1)[0]; x.argmax(1); ops.argmax(x); ops.Argmax(1)(x); x.argmin(0); ops.argmin(x, 1)
    m.any(); m.all(1); ops.any(m, 0); ops.all(m); x.var(); x.var(1, ddof=1); x.std(0); x.std(axis=1, keepdims=True)
    ops.var(x, 1); ops.std(x, 0, 1); ops.var_mean(x, 1)[1]
    ops.norm(x); ops.norm(x, dim=1); x.norm(1, 1); ops.norm(x, 2, 1, True); ops.LpNorm(1, 2)(x)
    ops.vector_norm(x, 3, 1)
    ops.L2Normalize(1)(x); ops.L2Normalize(0, 100.0)(x); ops.cosine_similarity(x, y)
    ops.softmax(x); ops.softmax(x, 0); x.softmax(1); nn.Softmax()(x); F.softmax(x, 1); ops.log_softmax(x, 0)
    nn.LogSoftmax()(x); ops.logsumexp(x, 1); x.logsumexp(0, True)
    x[m].sum(); x[m].mean(); (ops.log(x[m]) - y[m] * x.mean()).mean(); ops.masked_select(x, m).var(); x[m].std(ddof=1)
""")
LAYOUTS = _split_lines("""
    x.reshape(-1); x.reshape((5, -1, 2)); x.view(2, -1); ops.reshape(x, (-1, 3)); mint.reshape(x, (-1,)); x.flatten()
    ops.flatten(x[None]); x.ravel(); x.unsqueeze(1); x.expand_dims(0); ops.ExpandDims()(x, -1); x[:, None].squeeze()
    x[None].squeeze(0); x[:, None].squeeze(axis=1); ops.squeeze(x[..., None], -1); mint.unsqueeze(x, 0) * 2
    x.T; x.t(); x.transpose(); x.transpose(1, 0); x[None].transpose(2, 0, 1); x.permute(1, 0); x.swapaxes(0, 1)
    ops.transpose(x, (1, 0)); x.reshape(5, 4, -1).swapaxes(1, 2); mint.transpose(x, 0, 1); mint.permute(x, (1, 0))
    x[1]; x[-1, 2]; x[:, 2]; x[..., 1:4]; x[2:-3, None, :2]; x[:, 0] * x[:, 3]; x[:, :2] * x[:, 1:3]; x.narrow(1, 2, 3)
    ops.slice(x, (1, 2), (3, 4)); ops.split(x, 2, 1)[1]; ops.split(x, [1, 5], -1)[1]; x.split(4, 1)[1]; x.chunk(4, 1)[2]
    ops.Split(1, 3)(x)[2]; ops.chunk(x, 2)[0]; mint.split(x, 2, 1)[0]; x.unbind(1)[3]; ops.unstack(x, 1)[0]
    x[:, 0::2] * x[:, 1::2]; x[1:9:3]; ops.strided_slice(x, (1, -5), (9, 6), (1, 2))
    ops.concat((x, y), 1); ops.cat([x, y[:2], x]); ops.Concat(-1)((x[:, 3:], x[:, :3])); mint.cat([x, y], dim=1)
    ops.stack([x, y], -1); ops.stack((x.sum(), y.mean())); ops.tile(x, (2, 3))
    x[:1].tile((2, 3, 1))
    ops.broadcast_to(x[:, :1], (-1, 4)); x[0].expand_as(y); x * ops.ones(x.shape, x.dtype); x * ops.arange(6)
    x + ops.zeros((1, 6)); x * ops.fill(ms.float32, (6,), 2); x * Tensor([1.0, 2, 3, 4, 5, 6]); x[:6] * ops.eye(6)
    ops.one_hot(i, 6) * x; ops.one_hot(i - 1, 4, 0.9, 0.1, 0); ops.OneHot()(i, 6, Tensor(1.0), Tensor(0.0)) * x
    ops.gather_elements(x, 1, i[:, None]); ops.GatherD()(x.T, 0, i[None] - 6); mint.gather(x, 1, i[:, None])
    x[ops.arange(x.shape[0]), i]; ops.gather(x[0], i, 0); x[0][i - 3]; x[0].gather(i, 0); x.gather(1, i[:, None])
""")
LOSS_PRIMITIVES = _split_lines("""
    ops.binary_cross_entropy_with_logits(x, y); ops.BCEWithLogitsLoss("none")(x, y, y + 1, x[0] * 2)
    ops.binary_cross_entropy(x, y); ops.BinaryCrossEntropy("none")(x, y, x); ops.SigmoidCrossEntropyWithLogits()(x, y)
    ops.smooth_l1_loss(x, y, 0.25); ops.SmoothL1Loss(0.5, "mean")(x, y); ops.kl_div(x, y * m)
    ops.KLDivLoss("none")(x, y)
    ops.L2Loss()(x); ops.SoftmaxCrossEntropyWithLogits()(x, y)[0]; ops.SparseSoftmaxCrossEntropyWithLogits()(x, i)
    ops.cross_entropy(x, i, ignore_index=2, label_smoothing=0.1); ops.cross_entropy(x, y); ops.nll_loss(x, i, y[0])
    ops.l1_loss(x, y); ops.mse_loss(x, y, "sum"); ops.huber_loss(x, y, delta=0.25)
    ops.multi_margin_loss(x, i.astype(ms.int64), 2, 1, y[0], "none")
""")
# Each has one op that runs between the fused parts.
PARTLY_FUSED = _split_lines("""
    (x * 2 @ y.T).exp(); ops.MatMul(False, True)(x * 2, y); x.matmul(y.T) + 1; ops.sort(x * x + y, 1)[0] * 2
    ops.topk(x * y + x, 2)[0] + 1; ops.cumsum(x * 2, 1) + 1; x[::2] * 2; (x * 2)[i] * 2; ops.erf(x * 2)
    (x * 9 // 2) * x
    ops.div(x * 9, 2, rounding_mode="floor"); ops.gather_elements(x * 2, 1, ops.stack([i, i], 1))
    ops.pad(x * 2, (1, 1))
    ops.interpolate(x[None, None] * 2, (9, 9), mode="bilinear"); ops.flip(x * 2, (1,)); x[:, [0, 2]] * 2; i * 2 % 4
""")
# Applied to every pair of dtypes, and to every dtype with a Python number.
PROMOTIONS = _split_lines("""
    x + y; x * y; x / (y + 1); ops.maximum(x, y); x > y; x == y; ops.where(x > 1, x, y); ops.pow(x, y)
    x * 2 - y; x * 0.5 + y; x / 2 * y; (x == 1) * y; abs(x - y); ops.square(x) * y; x.clip(1, 2) * y; ops.sum(x) * y
    ops.reduce_sum(x) * y; x.max() * y; ops.exp(x) * y
""")
# These have no CPU kernel. Each is compared with another spelling.
WITHOUT_CPU_KERNEL = {
    "mint.log2(x) + mint.log10(x)": "ops.log2(x) + ops.log10(x)",
    "mint.asin(x) * mint.acos(x) + mint.atan(x)": "ops.asin(x) * ops.acos(x) + ops.atan(x)",
    "mint.atan2(x, y) + F.logsigmoid(x) + F.softplus(y)": "ops.atan2(x, y) + ops.logsigmoid(x) + ops.softplus(y)",
    "x.var(dim=1) + mint.var(y, 1) + mint.std(x, 1)": "x.var(1, 1) + y.var(1, 1) + x.std(1, 1)",
    "mint.norm(x, 2, 1) + mint.logsumexp(x, 1)": "ops.norm(x, dim=1) + ops.logsumexp(x, 1)",
    "F.log_softmax(x, 1) + mint.stack([x, y])": "ops.log_softmax(x, 1) + ops.stack([x, y])",
}
