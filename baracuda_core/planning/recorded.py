"""What a recorder holds, as one call of the op `fused`."""

from collections.abc import Sequence
from typing import Any

from baracuda_core.base.value import Value
from baracuda_core.planning import fused
from baracuda_core.planning import program as programs
from baracuda_core.planning.recorder import Recorder


def fused_arguments(recorder: Recorder, outputs: Sequence[Value], device: str) -> list[Any]:
    """Its operands are the recorder's sources. The outputs are distinct, and no sources."""
    program = recorder.program(outputs)
    specs, sizes = ([recorder.specs[n] for n in numbers] for numbers in program[:2])
    text = programs.write(fused.with_saved(program, specs, sizes, device))
    return [text, [recorder.sources[n] for n in program.operands], sizes, device]
