"""A program on several devices, each of which runs it on its piece of the batch.

A piece runs as one program, but for where the devices must exchange data: to total what a later
call reads, or to gather an axis that a call cannot split.
"""
