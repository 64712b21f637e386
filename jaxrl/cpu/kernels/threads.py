"""Shares a kernel's tasks between the calling thread and helpers from XLA's pool.

Waking a thread takes longer than most kernels do. So a helper lingers after its work, and the next kernel finds it
awake. The caller never waits for one to wake: each thread has a share of the tasks, which keeps its rows in its own
cache, and then takes what is left of the others'. One kernel at a time has the helpers, and any other runs alone.
"""

from llvmlite import ir

from jaxrl.cpu.kernels import ffi
from jaxrl.cpu.kernels.code import INT, INT32, POINTER, VOID, Code
from jaxrl.cpu.kernels.ffi import Struct

RUN = "jaxrl_run"
"""`run(frame, kernel, tasks, threads, small)`, which calls `kernel(frame, task)` for each task."""
SHARING = "jaxrl_sharing"
"""The symbol of `sharing.ALLOWED`."""
_MOST = 16

_LINGER_CYCLES = 600_000  # About 0.2 ms.

_LINE = ir.ArrayType(INT, 7)  # Keeps what different threads write on different lines of the cache.
# A share's `tasks` are the end of its range in the upper 32 bits, and the next to be taken in the lower.
_SHARE = Struct(tasks=INT, line=_LINE, awake=INT, other_line=_LINE)
_BOARD = Struct(
    **{"taken": INT, "line": _LINE, "unfinished": INT, "other_line": _LINE},
    **{"kernel": POINTER, "frame": POINTER, "threads": INT, "mode": INT32, "rest": ir.ArrayType(INT, 4)},
    shares=ir.ArrayType(_SHARE.type, _MOST),
)


class Threads:
    """Writes a `module` that defines `RUN`, for this version of the FFI."""

    def __init__(self, version: tuple[int, int]) -> None:
        self.module = ir.Module()
        self._board = ir.GlobalVariable(self.module, _BOARD.type, "board")
        self._board.initializer, self._board.align, self._board.type = _BOARD.type(None), 64, POINTER
        self._work = self._write_work()
        self._write_run(self._write_helper(), version)

    def _write_run(self, helper: ir.Function, version: tuple[int, int]) -> None:
        code = Code(self.module, RUN, POINTER, POINTER, POINTER, INT, INT, INT)
        (frame, kernel, tasks, threads, small), board = code.function.args, self._board
        ffi.answer_metadata(code, frame, version)
        allowed = ir.GlobalVariable(self.module, ir.ArrayType(INT, 2), SHARING)
        threads = code.mul(threads, code.load(code.gep(allowed, [INT(0), small])))
        with code.if_then(code.icmp_signed(">", threads, INT(1))):
            for most in (ffi.count_threads(code, frame), tasks, INT(_MOST)):
                threads = code.intrinsic("llvm.smin.i64", INT, threads, most)
            taken = _BOARD.field(code, board, "taken")
            with code.if_then(code.icmp_signed(">", threads, INT(1))), code.if_then(_newly_set(code, taken)):
                _BOARD.set(code, board, kernel=kernel, frame=frame, threads=threads, unfinished=tasks)
                code.intrinsic("llvm.x86.sse.stmxcsr", VOID, _BOARD.field(code, board, "mode"))
                self._deal(code, frame, helper, tasks, threads)
                code.call(self._work, [INT(0)])
                self._wait(code)
                code.atomic_rmw("xchg", taken, INT(0), "release")
                code.ret(POINTER(None))
        for task in code.repeat(tasks):
            code.call_pointer(kernel, VOID, frame, task)
        code.ret(POINTER(None))

    def _deal(self, code: Code, frame: ir.Value, helper: ir.Function, tasks: ir.Value, threads: ir.Value) -> None:
        for thread in code.repeat(threads):
            start, end = (code.udiv(code.mul(tasks, code.add(thread, INT(i))), threads) for i in (0, 1))
            code.atomic_rmw(
                "xchg", self._share(code, thread, "tasks"), code.or_(code.shl(end, INT(32)), start), "release"
            )
            is_helper = code.icmp_signed(">", thread, INT(0))
            with code.if_then(is_helper), code.if_then(_newly_set(code, self._share(code, thread, "awake"))):
                ffi.schedule(code, frame, helper, code.inttoptr(thread, POINTER))

    def _wait(self, code: Code) -> None:
        """For the tasks that helpers hold. After a long wait, one of them probably needs this core."""
        since = _cycles(code)
        for after in code.forever():
            unfinished = _shared(code, _BOARD.field(code, self._board, "unfinished"))
            code.leave_if(code.icmp_signed("==", unfinished, INT(0)), after)
            code.intrinsic("llvm.x86.sse2.pause", VOID)
            with code.if_then(_has_lingered(code, since)):
                code.intrinsic("sched_yield", INT32)

    def _write_work(self) -> ir.Function:
        """`work(thread)` takes tasks until none is left. The board cannot change while it holds an unfinished one."""
        code = Code(self.module, "work", VOID, INT)
        threads, done = _shared(code, _BOARD.field(code, self._board, "threads")), code.variable(INT(0))
        for turn in code.repeat(threads):
            share = self._share(code, code.urem(code.add(code.function.args[0], turn), threads), "tasks")
            for after in code.forever():
                code.leave_if(_is_spent(code, _shared(code, share)), after)
                claim = code.atomic_rmw("add", share, INT(1), "acquire")
                code.leave_if(_is_spent(code, claim), after)
                # The caller's way with subnormal numbers, so that no result depends on who computes it.
                code.intrinsic("llvm.x86.sse.ldmxcsr", VOID, _BOARD.field(code, self._board, "mode"))
                kernel, frame = (_BOARD.get(code, self._board, name) for name in ("kernel", "frame"))
                code.call_pointer(kernel, VOID, frame, code.and_(claim, INT(2**32 - 1)))
                code.store(code.add(code.load(done), INT(1)), done)
        with code.if_then(code.icmp_signed(">", code.load(done), INT(0))):
            code.atomic_rmw("sub", _BOARD.field(code, self._board, "unfinished"), code.load(done), "release")
        code.ret_void()
        return code.function

    def _write_helper(self) -> ir.Function:
        code = Code(self.module, "helper", VOID, POINTER)
        thread, mode = code.ptrtoint(code.function.args[0], INT), code.variable(INT32(0))
        code.intrinsic("llvm.x86.sse.stmxcsr", VOID, mode)
        busy_until = code.variable(_cycles(code))
        for after in code.forever():
            with code.if_then(code.not_(_is_spent(code, _shared(code, self._share(code, thread, "tasks"))))):
                code.call(self._work, [thread])
                code.store(_cycles(code), busy_until)
            code.leave_if(_has_lingered(code, code.load(busy_until)), after)
            code.intrinsic("sched_yield", INT32)
        code.intrinsic("llvm.x86.sse.ldmxcsr", VOID, mode)
        code.atomic_rmw("xchg", self._share(code, thread, "awake"), INT(0), "release")
        code.ret_void()
        return code.function

    def _share(self, code: Code, thread: ir.Value, name: str) -> ir.Value:
        return _SHARE.field(code, code.at(_BOARD.field(code, self._board, "shares"), thread, _SHARE.type), name)


def _shared(code: Code, pointer: ir.Value) -> ir.Value:
    return code.load_atomic(pointer, "acquire", 8, typ=INT)


def _newly_set(code: Code, flag: ir.Value) -> ir.Value:
    """Sets it, and says whether it was clear."""
    return code.icmp_signed("==", code.atomic_rmw("xchg", flag, INT(1), "acquire"), INT(0))


def _is_spent(code: Code, tasks: ir.Value) -> ir.Value:
    return code.icmp_unsigned(">=", code.and_(tasks, INT(2**32 - 1)), code.lshr(tasks, INT(32)))


def _cycles(code: Code) -> ir.Value:
    return code.intrinsic("llvm.readcyclecounter", INT)


def _has_lingered(code: Code, since: ir.Value) -> ir.Value:
    return code.icmp_unsigned(">", code.sub(_cycles(code), since), INT(_LINGER_CYCLES))
