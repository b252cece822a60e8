"""Whether a training function can depend on its architecture other than through the space's ``build``."""

import dis
import traceback
from itertools import pairwise, takewhile
from types import CodeType, FrameType

from trp_lightning.study.bytecode import is_library_file, list_instructions
from trp_lightning.study.trial import Trial

# They reveal no choice.
NEUTRAL_TRIAL_ATTRIBUTES = frozenset({"report", "steps", "number", "names", "direction"})


class BuildTracer:
    """Inspects the calls between a training function and ``build``.

    The training ``is_build_only`` if each function on the way does nothing with ``arch`` but pass it on. That
    is read from the bytecode, so it holds for the branches that this trial did not take too.
    """

    def __init__(self, arch: str, caller_code: CodeType) -> None:
        self._arch = arch
        self._caller_code = caller_code
        self._verdicts: list[bool] = []

    @property
    def is_build_only(self) -> bool:
        return bool(self._verdicts) and all(self._verdicts)

    def record_build(self) -> None:
        stack = (frame for frame, _ in traceback.walk_stack(None))
        frames = takewhile(lambda frame: frame.f_code is not self._caller_code, stack)
        user_frames = [frame for frame in frames if not is_library_file(frame.f_code.co_filename)]
        self._verdicts.append(bool(user_frames) and all(map(self._forwards_only, user_frames)))

    def _forwards_only(self, frame: FrameType) -> bool:
        arch_names = [name for name, value in frame.f_locals.items() if value is self._arch]
        trial_names = [name for name, value in frame.f_locals.items() if type(value) is Trial]
        if len(arch_names) != 1 or set(frame.f_code.co_cellvars).intersection(arch_names + trial_names):
            return False
        instructions = list_instructions(frame.f_code)
        call = [instruction for instruction in instructions if instruction.offset <= frame.f_lasti][-1]
        # The compiler may copy an expression, so uses are counted by their position in the source.
        arch_uses = {
            instruction.positions for instruction in instructions if _is_load(instruction, arch_names)
        }
        if len(arch_uses) != 1 or not _is_inside(arch_uses.pop(), call.positions):
            return False
        return all(
            following.opname == "LOAD_ATTR" and following.argval in NEUTRAL_TRIAL_ATTRIBUTES
            for instruction, following in pairwise(instructions)
            if _is_load(instruction, trial_names)
        )


def _is_load(instruction: dis.Instruction, variable_names: list[str]) -> bool:
    return instruction.opname == "LOAD_FAST" and instruction.argval in variable_names


def _is_inside(inner: dis.Positions | None, outer: dis.Positions | None) -> bool:
    if inner is None or outer is None:
        return False
    start = (inner.lineno, inner.col_offset)
    return (outer.lineno, outer.col_offset) <= start <= (outer.end_lineno, outer.end_col_offset)
