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
