"""The quant family: integer codes, packed weights and their products."""
