"""The numbers of TFLite's schema: its ops, its types, and the options of the ops that we read and write."""

from __future__ import annotations

from typing import NamedTuple

_OPERATORS = """
    ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE EMBEDDING_LOOKUP FLOOR
    FULLY_CONNECTED HASHTABLE_LOOKUP L2_NORMALIZATION L2_POOL_2D LOCAL_RESPONSE_NORMALIZATION LOGISTIC
    LSH_PROJECTION LSTM MAX_POOL_2D MUL RELU RELU_N1_TO_1 RELU6 RESHAPE RESIZE_BILINEAR RNN SOFTMAX SPACE_TO_DEPTH
    SVDF TANH CONCAT_EMBEDDINGS SKIP_GRAM CALL CUSTOM EMBEDDING_LOOKUP_SPARSE PAD UNIDIRECTIONAL_SEQUENCE_RNN GATHER
    BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND TRANSPOSE MEAN SUB DIV SQUEEZE UNIDIRECTIONAL_SEQUENCE_LSTM STRIDED_SLICE
    BIDIRECTIONAL_SEQUENCE_RNN EXP TOPK_V2 SPLIT LOG_SOFTMAX DELEGATE BIDIRECTIONAL_SEQUENCE_LSTM CAST PRELU MAXIMUM
    ARG_MAX MINIMUM LESS NEG PADV2 GREATER GREATER_EQUAL LESS_EQUAL SELECT SLICE SIN TRANSPOSE_CONV SPARSE_TO_DENSE
    TILE EXPAND_DIMS EQUAL NOT_EQUAL LOG SUM SQRT RSQRT SHAPE POW ARG_MIN FAKE_QUANT REDUCE_PROD REDUCE_MAX PACK
    LOGICAL_OR ONE_HOT LOGICAL_AND LOGICAL_NOT UNPACK REDUCE_MIN FLOOR_DIV REDUCE_ANY SQUARE ZEROS_LIKE FILL
    FLOOR_MOD RANGE RESIZE_NEAREST_NEIGHBOR LEAKY_RELU SQUARED_DIFFERENCE MIRROR_PAD ABS SPLIT_V UNIQUE CEIL
    REVERSE_V2 ADD_N GATHER_ND COS WHERE RANK ELU REVERSE_SEQUENCE MATRIX_DIAG QUANTIZE MATRIX_SET_DIAG ROUND
    HARD_SWISH IF WHILE NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 SCATTER_ND SELECT_V2 DENSIFY SEGMENT_SUM
    BATCH_MATMUL PLACEHOLDER_FOR_GREATER_OP_CODES CUMSUM CALL_ONCE BROADCAST_TO RFFT2D CONV_3D IMAG REAL COMPLEX_ABS
    HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE REDUCE_ALL CONV_3D_TRANSPOSE VAR_HANDLE READ_VARIABLE
    ASSIGN_VARIABLE BROADCAST_ARGS RANDOM_STANDARD_NORMAL BUCKETIZE RANDOM_UNIFORM MULTINOMIAL GELU
    DYNAMIC_UPDATE_SLICE RELU_0_TO_1 UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_SUM ATAN2
    UNSORTED_SEGMENT_MIN SIGN BITCAST BITWISE_XOR RIGHT_SHIFT
"""
# Each at its code. StableHLO's ops follow.
OPERATORS = _OPERATORS.split()

_TYPES = """
    float32 float16 int32 uint8 int64 string bool int16 complex64 int8 float64 complex128 uint64 resource variant uint32
    uint16 int4 bfloat16 int2 uint4
"""
TYPES = _TYPES.split()


class Options(NamedTuple):
    # The table's place in its union, and its first fields.
    place: int
    fields: tuple[str, ...]


# As NumPy types. All other fields are int32.
FIELD_TYPES = {
    **dict.fromkeys(("padding", "activation", "weights_format", "keep_dims", "offset", "adj_x", "adj_y"), "i1"),
    "output_type": "i1",
    **dict.fromkeys(("alpha", "beta"), "<f4"),
}
# Lists of int32.
LIST_FIELDS = ("new_shape", "squeeze_dims")
# All other fields are 0 by default.
DEFAULTS = {"dilation_w": 1, "dilation_h": 1}

_SLIDE = ("padding", "stride_w", "stride_h")
_FILTER = ("activation", "dilation_w", "dilation_h")

OPTIONS = {
    "ADD": Options(11, ("activation",)),
    "ARG_MAX": Options(40, ("output_type",)),
    "BATCH_MATMUL": Options(101, ("adj_x", "adj_y")),
    "CONCATENATION": Options(10, ("axis", "activation")),
    "CONV_2D": Options(1, (*_SLIDE, *_FILTER)),
    "DEPTHWISE_CONV_2D": Options(2, (*_SLIDE, "multiplier", *_FILTER)),
    "DIV": Options(29, ("activation",)),
    "FULLY_CONNECTED": Options(8, ("activation", "weights_format", "keep_dims")),
    "GATHER": Options(23, ("axis", "batch_dims")),
    "LEAKY_RELU": Options(75, ("alpha",)),
    "MUL": Options(21, ("activation",)),
    "PACK": Options(59, ("count", "axis")),
    "RESHAPE": Options(17, ("new_shape",)),
    "SOFTMAX": Options(9, ("beta",)),
    "SQUEEZE": Options(30, ("squeeze_dims",)),
    "STRIDED_SLICE": Options(32, ("begin", "end", "ellipsis", "new_axis", "shrink", "offset")),
    "SUB": Options(28, ("activation",)),
    "UNPACK": Options(64, ("count", "axis")),
    **dict.fromkeys(("AVERAGE_POOL_2D", "MAX_POOL_2D"), Options(5, (*_SLIDE, "width", "height", "activation"))),
    **dict.fromkeys(("MEAN", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "SUM"), Options(27, ("keep_dims",))),
}
