"""Makes the objects of one result, each as far as its rule permits."""

from collections import OrderedDict, deque
from typing import Any

from . import definitions, exceptions, state
from .allow_list import AllowList
from .errors import UntrustedResult, never_allowed, not_allowed
from .rules import Rule, name_of


class Sealed:
    """Stands in for a name that may be used but not held, so that no other code ever gets to call it."""

    __slots__ = ("unused",)

    def __init__(self) -> None:
        self.unused = 1


class Builder:
    def __init__(self, allow_list: AllowList) -> None:
        self._allow_list = allow_list
        # Both are keyed by id, and hold the object so that the id stays its own.
        self._names: dict[int, tuple[Any, Rule]] = {}
        self._fresh: dict[int, tuple[Any, Rule]] = {}
        self._have_state: set[int] = set()

    def find(self, module: object, name: object) -> Any:
        if type(module) is not str or type(name) is not str:
            raise TypeError("a name is not a string")
        return self._stand_in(self._allow_list.rule_for_name(module, name))

    def call(self, callee: Any, args: Any) -> Any:
        rule = made = self._use(callee)
        if type(args) is not tuple:
            raise TypeError("arguments are not a tuple")
        if rule.target is definitions.find:
            return self._stand_in(self._allow_list.rule_for_definition(*args))
        if rule.target is exceptions.set_fields:
            return self.set_state(*args)
        if rule.call is None:
            raise not_allowed(name_of(rule.target), why="which would have to be called with arguments from the host")
        if rule.takes_class is None:
            value = rule.call(*self._without_seals(args))
        else:
            made = self._use(args[0])
            if not (isinstance(made.target, type) and issubclass(made.target, rule.takes_class)):
                raise never_allowed(f"passes {name_of(made.target)} to {name_of(rule.target)}")
            value = rule.call(made.target, *self._without_seals(args[1:]))
        _refuse_array_interface(value)
        if rule.fresh:
            self._note_fresh(value, made)
        return value

    def new(self, cls: Any, args: Any, keywords: Any = None) -> Any:
        rule = self._use(cls)
        if rule.new is None:
            raise not_allowed(name_of(rule.target), why="which is not on the allow-list in this form")
        value = rule.new(*self._without_seals(args), **(keywords or {}))
        self._note_fresh(value, rule)
        return value

    def set_state(self, target: Any, contents: Any) -> None:
        rule = self._rule_of_fresh(target)
        if id(target) in self._have_state:
            raise never_allowed(f"sets the state of a {type(target).__name__} twice")
        self._have_state.add(id(target))
        state.restore(target, contents, rule.allowed)

    def append(self, target: Any, items: list[Any]) -> None:
        if type(target) is list:
            target.extend(items)
        elif self._rule_of_fresh(target).allowed:
            for item in items:
                target.append(item)
        elif isinstance(target, deque):
            deque.extend(target, items)
        else:
            list.extend(target, items)

    def set_items(self, target: Any, items: list[Any]) -> None:
        pairs = zip(items[::2], items[1::2], strict=True)
        if type(target) is dict:
            target.update(pairs)
        else:
            base: Any = OrderedDict if isinstance(target, OrderedDict) else dict
            if self._rule_of_fresh(target).allowed:
                base = type(target)
            for key, value in pairs:
                base.__setitem__(target, key, value)
        _refuse_array_interface(target)

    def finish(self) -> None:
        for stand_in, _ in self._names.values():
            if type(stand_in) is Sealed and stand_in.unused:
                raise self._held_refusal(stand_in)
        for value, rule in self._fresh.values():
            if rule.check is not None:
                rule.check(value)

    def _stand_in(self, rule: Rule) -> Any:
        stand_in = rule.target if rule.held else Sealed()
        self._names[id(stand_in)] = (stand_in, rule)
        return stand_in

    def _use(self, stand_in: Any) -> Rule:
        if id(stand_in) not in self._names:
            raise never_allowed(f"uses a {type(stand_in).__name__} as a class or function")
        if type(stand_in) is Sealed:
            stand_in.unused -= 1
        return self._names[id(stand_in)][1]

    def _without_seals(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        for arg in args:
            if type(arg) is Sealed:
                raise self._held_refusal(arg)
        return args

    def _held_refusal(self, sealed: Sealed) -> UntrustedResult:
        target = self._names[id(sealed)][1].target
        return not_allowed(name_of(target), why="as a value that other code could be led to call")

    def _note_fresh(self, value: Any, rule: Rule) -> None:
        if not state.is_shared(value) and id(value) not in self._names:
            self._fresh.setdefault(id(value), (value, rule))

    def _rule_of_fresh(self, target: Any) -> Rule:
        if id(target) not in self._fresh:
            raise never_allowed("alters an object that it did not make")
        return self._fresh[id(target)][1]


def _refuse_array_interface(value: object) -> None:
    """NumPy reads and writes at the address in such a dict, if any object serves it as `__array_interface__`.

    Whatever turns keys into attributes can be made to, as a Series does.
    """
    if isinstance(value, dict):
        keys = dict.keys(value)
        if "typestr" in keys and ("data" in keys or "shape" in keys):
            raise never_allowed("holds a dict that NumPy would take for the address of an array")
