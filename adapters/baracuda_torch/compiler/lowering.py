"""From a graph of aten ops and ours to steps, each of which joins a plan or runs alone."""

import operator
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from typing import Any, NamedTuple

import torch
from torch import fx
from torch._subclasses import FakeTensor

from baracuda_core.base.geometry import Shape
from baracuda_core.base.log import log
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Value
from baracuda_core.planning.flat import map_tree
from baracuda_core.planning.recorder import key_of
from baracuda_torch.compiler.steps import Step, Use, aten, evaluated, is_ours
from baracuda_torch.routing import Report
from baracuda_torch.routing.calls import Declined, decline_if, order_of
from baracuda_torch.routing.recording import REFUSALS, AliasRecorder, NoProgram
from baracuda_torch.routing.table import is_view, translation_of
from baracuda_torch.tensors import spec_of

# The nodes of all the graphs that this process has lowered.
report = Report()
_SYMBOLIC = torch.SymInt, torch.SymFloat, torch.SymBool


class Way(Enum):
    FUSED = auto()  # in a plan, where it may share a kernel
    OPAQUE = auto()  # in a plan, with kernels of its own
    ALONE = auto()  # by a call of ours
    LEFT = auto()  # to PyTorch

    @property
    def is_planned(self) -> bool:
        return self in (Way.FUSED, Way.OPAQUE)


class Lowered(NamedTuple):
    step: Step
    way: Way
    signature: Any  # equal for steps that do the same to tensors of the same shapes
    is_free: bool = False  # a view or a widening cast


class Lowering:
    """Values are numbered as the graph's nodes. Sizes are tried at their hints, which adds no
    guard: each plan is made when its sizes are known."""

    def __init__(self, module: fx.GraphModule, visible: int | None, is_backward: bool) -> None:
        """Only the first `visible` outputs must lie in memory as the graph says."""
        graph = module.graph
        _update_in_place(graph)
        if is_backward:  # the forward graph chose the strides of what it saved
            _alias_inputs(graph)
        self.numbers = {node: i for i, node in enumerate(graph.nodes)}
        self.inputs = [self.numbers[node] for node in graph.find_nodes(op="placeholder")]
        self.constants = {
            self.numbers[node]: operator.attrgetter(str(node.target))(module)
            for node in graph.nodes
            if node.op == "get_attr"
        }
        self.tensors = {i for node, i in self.numbers.items() if torch.is_tensor(_example(node))}
        self.device = max(
            (str(x.device) for x in map(_example, graph.nodes) if torch.is_tensor(x)), default="cpu"
        )
        self._ways: dict[Any, Way] = {}
        self._lowered: dict[fx.Node, Lowered] = {}
        for node in _with_items_next(graph):
            self._lowered[node] = self._lower(node)
        (outputs,) = graph.output_node().args
        self.outputs = self._with_uses((*outputs,))  # type: ignore[misc]
        unplanned = (node for node, x in self._lowered.items() if not x.way.is_planned)
        self._fix_layouts([*outputs[:visible], *(x for n in unplanned for x in n.all_input_nodes)])  # type: ignore[index]
        self.steps = [*self._lowered.values()]

    def _with_uses(self, tree: Any) -> Any:
        return fx.map_arg(tree, lambda node: Use(self.numbers[node]))

    def _lower(self, node: fx.Node) -> Lowered:
        arguments = self._with_uses((node.args, (*node.kwargs.items(),)))
        step = Step(node.target, *arguments, self.numbers[node])
        if node.target is operator.getitem and (
            source := self._lowered.get(node.all_input_nodes[0])
        ):
            return Lowered(step, Way.FUSED if source.way.is_planned else Way.LEFT, node.args[1])
        try:
            given = {self.numbers[x]: _described(_example(x)) for x in node.all_input_nodes}
            args, kwargs = step.arguments(given)
            signature = node.target, key_of((args, (*kwargs.items(),)))
            if signature not in self._ways:
                self._ways[signature] = self._probed(step, given, _described(_example(node)))
            way = self._ways[signature]
        except (*REFUSALS, TypeError):
            # A size that depends on the data is known when the call is made.
            is_unsized = translation_of(node.target) and not is_view(node.target)
            way = (
                Way.ALONE
                if is_ours(node.target) or (is_unsized and _is_unsized(node))
                else Way.LEFT
            )
            signature = node.target
        _count(node, way)
        return Lowered(step, way, signature, _is_free(node))

    def _probed(self, step: Step, given: dict[int, Any], expected: Any) -> Way:
        if not (is_ours(step.target) or translation_of(step.target)):
            on_sizes = not isinstance(step.target, torch._ops.OperatorBase) and _is_number(expected)
            return Way.FUSED if on_sizes and all(map(_is_number, given.values())) else Way.LEFT
        recorder = AliasRecorder()
        values = {n: recorder.operand(x, n) if isinstance(x, Spec) else x for n, x in given.items()}
        try:
            made = evaluated(recorder, step, values)
            decline_if(not _agrees(made, expected))
        except NoProgram:
            return Way.ALONE
        except REFUSALS:
            return Way.ALONE if is_ours(step.target) else Way.LEFT
        tensors = [x for x in torch.utils._pytree.tree_leaves(made) if isinstance(x, Value)]
        if any(x.device != self.device for x in tensors):
            return Way.ALONE if is_ours(step.target) else Way.LEFT
        if recorder.written:
            return Way.ALONE
        return Way.FUSED if all(call.op.fuses for call in recorder.calls) else Way.OPAQUE

    def _fix_layouts(self, nodes: Iterable[Any]) -> None:
        """A view has the graph's strides if its base has."""
        for node in nodes:
            while (found := self._lowered.get(node)) and found.way.is_planned:
                base = node.args[0] if node.target is operator.getitem else node
                if not _is_view(base) or node.meta.get("saved"):
                    step = found.step._replace(order=_dense_order(_example(node)))
                    self._lowered[node] = found._replace(step=step)
                    break
                node = base.args[0]


def _is_view(node: fx.Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and is_view(node.target)


def _is_free(node: fx.Node) -> bool:
    if node.target is aten._to_copy.default:
        return bool(_example(node).itemsize > _example(node.all_input_nodes[0]).itemsize)
    return _is_view(node) and torch.is_tensor(_example(node))


def _example(node: fx.Node) -> Any:
    return node.meta.get("val")


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float)


def _hint(value: Any) -> Any:
    if isinstance(value, _SYMBOLIC):
        decline_if(value.node.hint is None)
        return value.node.hint
    return value


def _described(example: Any) -> Any:
    """Tensors as Specs, and symbols as numbers."""

    def leaf(x: Any) -> Any:
        if not isinstance(x, torch.Tensor):
            return _hint(x)
        decline_if(type(x) is not FakeTensor or x.is_conj() or x.is_neg() or x.is_nested)
        decline_if(x.device.type not in ("cpu", "cuda"))
        spec = spec_of(x)
        spec.shape, spec.strides = (tuple(map(_hint, each)) for each in (spec.shape, spec.strides))
        return spec

    return map_tree(leaf, example)


def _is_unsized(node: fx.Node) -> bool:
    examples = map(_example, (node, *node.all_input_nodes))
    try:
        tensors = filter(torch.is_tensor, torch.utils._pytree.tree_leaves([*examples]))
        [_hint(size) for x in tensors for size in x.shape]
    except Declined:
        return True
    return False


def _agrees(made: Any, expected: Any) -> bool:
    if isinstance(expected, list | tuple):
        return len(made) == len(expected) and all(map(_agrees, made, expected))
    if isinstance(expected, Spec) and isinstance(made, Spec):
        return made.shape == expected.shape and made.dtype is expected.dtype
    return not isinstance(expected, Spec) or made is None


def _dense_order(example: Any) -> Shape | None:
    spec = _described(example) if torch.is_tensor(example) else None
    return order_of(spec.strides) if spec and spec.has_strides(spec.like().strides) else None


def _with_items_next(graph: fx.Graph) -> Iterator[fx.Node]:
    """The calls, each followed by the items that are taken of it, so that no tuple leaves a plan."""
    taken: set[fx.Node] = set()

    def with_items(node: fx.Node) -> Iterator[fx.Node]:
        taken.add(node)
        yield node
        for user in node.users:
            if user.target is operator.getitem and user.all_input_nodes == [node]:
                yield from with_items(user)

    for node in graph.nodes:
        if node.op == "call_function" and node not in taken:
            yield from with_items(node)


def _alias_inputs(graph: fx.Graph) -> None:
    """Each then has a step, which can fix its layout."""
    inputs = graph.find_nodes(op="placeholder")
    for node in inputs:
        if torch.is_tensor(_example(node)) and node.users:
            first = min(node.users)
            with graph.inserting_before(first):
                alias = graph.call_function(aten.alias.default, (node,))
            node.replace_all_uses_with(alias, lambda user, alias=alias: user is not alias)  # type: ignore[misc]
            alias.meta.update(val=_example(node), saved=True)


def _update_in_place(graph: fx.Graph) -> None:
    """`x.copy_(index_put(x, ...))`, as a cache's update is traced, would move all of x twice."""
    for copy in graph.find_nodes(op="call_function", target=aten.copy_.default):
        target, update = copy.args[:2]
        if update.target is not aten.index_put.default or target.op != "placeholder":
            continue
        source = update.args[0]
        is_clone = source.target is aten.clone.default and len(source.users) == 1
        readers = target.users.keys() - {copy, source if is_clone else update}
        if (source.args[0] if is_clone else source) is not target or target in update.args[1:]:
            continue
        if not _reaches_output(update) and all(x < update and not _is_view(x) for x in readers):
            update.target, update.args = aten.index_put_.default, (target, *update.args[1:])
            copy.replace_all_uses_with(update)
            for node in [copy, source][: 1 + is_clone]:
                graph.erase_node(node)


def _reaches_output(node: fx.Node) -> bool:
    """Itself, or as a view."""
    return any(
        user.op == "output"
        or ((_is_view(user) or user.target is operator.getitem) and _reaches_output(user))
        for user in node.users
    )


def _count(node: fx.Node, way: Way) -> None:
    target = node.target
    if not isinstance(target, torch._ops.OperatorBase) or _is_view(node):
        return
    if not any(map(torch.is_tensor, torch.utils._pytree.tree_leaves(_example(node)))):
        return
    name = str(target)
    draws = torch.Tag.nondeterministic_seeded in getattr(target, "tags", ())
    if way is Way.LEFT and name not in report.left and not draws:
        log.warning("torch.compile leaves %s to PyTorch", name)
    (report.left if way is Way.LEFT else report.served)[name] += 1
