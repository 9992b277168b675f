version: 1
family: quant
ops:
  gguf_quantize:
    signature: "x: Tensor, format: str"
    doc: >
      The uint8 GGUF blocks of each row of x, in Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q8_1, Q2_K to Q6_K or
      Q8_K. The first five have the bytes of `gguf.quants.quantize`. Q2_K to Q6_K search for the
      scales of least squared error, and so are valid blocks that differ from llama.cpp's.
    departures: A block that holds NaN or an infinity gets a NaN scale, and decodes to NaN.
    dtypes: [floats]
    constants: [x]
    module: quant.encode
    skus:
      - {backend: numpy, function: on_host, widen: false, bit_stable: true}
      - {backend: kernel, planner: plan, bit_stable: true}
    reference: references.quant_encode.gguf_quantize
    upcast: false
    opinfo: []
    samples:
      - t(45, 96), "Q4_0"
      - t(2, 3, 32), "Q5_1"
      - t(64), "Q8_0"
      - t(0, 32), "Q4_0"

  nf4_quantize:
    signature: "x: Tensor, blocksize: int = 64, compress_statistics: bool = False"
    doc: >
      (packed, absmax) of x as NF4, with the bytes of bitsandbytes' `quantize_4bit`. Blocks run on
      across rows, and `blocksize` is a power of two from 32 to 4096. With `compress_statistics`,
      absmax is uint8, and nested_absmax, nested_quant_map and nested_offset follow. All are named as
      `nf4_dequantize` and QuantTensor take them.
    departures:
      - On every device the bytes are those that bitsandbytes writes on a CPU. On a GPU it gives a block
        of zeros the code of -1 and not of 0, and about one compressed absmax in 500 a neighbouring code.
      - "`nested_offset` is the correctly rounded mean, whose last bit may differ from PyTorch's sum."
    dtypes: [floats]
    outputs: [packed, absmax, nested_absmax, nested_quant_map, nested_offset]
    module: quant.nf4_encode
    skus: [{backend: [numpy, kernel], planner: plan}]
    reference: references.quant_encode.nf4_quantize
    upcast: false
    opinfo: []
    samples:
      - t(45, 97)
      - t(3, 5, 67), 256
      - (t(64, 64) * 8).round(), 64, True
      - t(0, 64)
