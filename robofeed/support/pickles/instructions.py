"""Interpret pickle opcodes. The caller supplies the functions that a pickle may call."""

import pickletools
from collections.abc import Callable
from dataclasses import dataclass
from io import BytesIO
from typing import Any

import numpy as np

from robofeed.support.pickles.limits import (
    MAX_DEPTH,
    SCALARS,
    BadPickle,
    Budget,
    checked_keys,
    expect,
)

_LITERALS = frozenset(
    {"BININT", "BININT1", "BININT2", "LONG1", "LONG4", "BINFLOAT"}
    | {"BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8", "BINBYTES", "SHORT_BINBYTES", "BINBYTES8"}
)
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_EMPTIES = {"EMPTY_LIST": list, "EMPTY_DICT": dict, "EMPTY_SET": set}
_TUPLES = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}


@dataclass(frozen=True, slots=True, eq=False)
class Name:
    """A placeholder for a class or function that the pickle names."""

    name: str


@dataclass(slots=True, eq=False)
class PendingState:
    """A placeholder for an array or dtype, until a BUILD opcode supplies its state."""

    build: Callable[[Any], Any]
    value: Any = None


def interpret(
    stream: BytesIO,
    budget: Budget,
    find: Callable[[str, str], Name],
    call: Callable[[Name, tuple[Any, ...]], Any] | None = None,
    persistent: Callable[[Any], Any] | None = None,
) -> Any:
    """Read one pickle. Without `call` or `persistent`, their instructions are refused."""
    stack: list[Any] = []
    below: list[list[Any]] = []
    memo: dict[int, Any] = {}
    argument: Any
    for opcode, argument, _ in pickletools.genops(stream):
        budget.count_instruction()
        op = opcode.name
        if op in _LITERALS:
            stack.append(argument)
        elif op in ("MEMOIZE", "BINPUT", "LONG_BINPUT"):
            memo[len(memo) if argument is None else argument] = stack[-1]
        elif op in _CONSTANTS:
            stack.append(_CONSTANTS[op])
        elif op in _TUPLES:
            stack.append(tuple([stack.pop() for _ in range(_TUPLES[op])][::-1]))
        elif op == "MARK":
            below.append(stack)
            stack = []
        elif op == "TUPLE":
            items, stack = stack, below.pop()
            stack.append(tuple(items))
        elif op in ("PROTO", "FRAME", "STOP"):
            continue
        elif op in ("BINGET", "LONG_BINGET"):
            known = memo[argument]
            stack.append(known.value if type(known) is PendingState else known)
        elif op == "GLOBAL":
            stack.append(find(*argument.split(" ")))
        elif op == "STACK_GLOBAL":
            name = stack.pop()
            stack.append(find(stack.pop(), name))
        elif op == "REDUCE" and call:
            arguments, function = stack.pop(), stack.pop()
            expect(type(function) is Name and type(arguments) is tuple, "a bad call")
            stack.append(call(function, arguments))
        elif op == "BUILD":
            state, pending = stack.pop(), stack.pop()
            if type(pending) is not PendingState:
                raise BadPickle("the pickle sets attributes on a plain value")
            pending.value = pending.build(state)
            stack.append(pending.value)
        elif op in _EMPTIES:
            stack.append(_EMPTIES[op]())
        elif op in ("APPEND", "SETITEM"):
            items = [stack.pop() for _ in range(1 if op == "APPEND" else 2)][::-1]
            _fill(stack[-1], op, items)
        elif op in ("APPENDS", "SETITEMS", "ADDITEMS"):
            items, stack = stack, below.pop()
            _fill(stack[-1], op, items)
        elif op == "FROZENSET":
            items, stack = stack, below.pop()
            stack.append(frozenset(checked_keys(items)))
        elif op == "BYTEARRAY8":
            stack.append(bytes(argument))
        elif op == "BINPERSID" and persistent:
            stack.append(persistent(stack.pop()))
        else:
            raise BadPickle(f"the pickle uses the instruction {op}, which is not admitted")
    expect(len(stack) == 1 and not below, "it does not end with one value")
    return stack[0]


def _fill(container: Any, op: str, items: list[Any]) -> None:
    if op.startswith("APPEND"):
        list.extend(container, items)
    elif op == "ADDITEMS":
        set.update(container, checked_keys(items))
    else:
        dict.update(container, zip(checked_keys(items[::2]), items[1::2], strict=True))


def check_plain(value: Any, budget: Budget, depth: int = 0) -> None:
    """Refuse leftover placeholders, and values that nest too deeply or expand too much."""
    budget.spend(value.nbytes + 8 if isinstance(value, np.ndarray) else 8)
    if isinstance(value, np.ndarray) and value.dtype.hasobject:
        value = [item for item in value.flat if type(item) in (dict, list, tuple)]
        if not value:
            return
    if isinstance(value, (*SCALARS, np.ndarray)):
        return
    if type(value) not in (list, tuple, dict, set, frozenset):
        raise BadPickle("the pickle holds what is not a tensor, an array or a plain value")
    if depth >= MAX_DEPTH:
        raise BadPickle(f"the pickle is nested over {MAX_DEPTH} deep")
    for item in value.values() if type(value) is dict else value:
        check_plain(item, budget, depth + 1)
