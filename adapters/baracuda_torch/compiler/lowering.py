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
from baracuda_core.base.trees import leaves
from baracuda_core.planning.flat import map_tree
from baracuda_core.planning.recorder import key_of
from baracuda_torch.compiler import passes
from baracuda_torch.compiler.nodes import hint
from baracuda_torch.compiler.steps import Step, Use, aten, evaluated, is_ours
from baracuda_torch.routing import Report
from baracuda_torch.routing.calls import decline_if, order_of
from baracuda_torch.routing.recording import REFUSALS, AliasRecorder, NoProgram
from baracuda_torch.routing.table import translation_of
from baracuda_torch.tensors import spec_of

report = Report()  # the nodes of all the graphs that this process has lowered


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
    signature: Any = None  # equal for steps that do the same to tensors of the same shapes
    is_free: bool = False  # a view or a widening cast


class Lowering:
    """Values are numbered as the graph's nodes. Sizes are tried at their hints, which adds no
    guard: each plan is made when its sizes are known."""

    def __init__(self, module: fx.GraphModule, visible: int | None, is_backward: bool) -> None:
        """Only the first `visible` outputs must lie in memory as the graph says."""
        graph = module.graph
        passes.use_aten_casts(graph)
        passes.update_in_place(graph)
        passes.join_copies(graph)
        if is_backward:
            passes.alias_inputs(graph)
        self.numbers = {node: i for i, node in enumerate(graph.nodes)}
        self.inputs = [self.numbers[node] for node in graph.find_nodes(op="placeholder")]
        self.constants = {
            i: operator.attrgetter(node.target)(module)
            for node, i in self.numbers.items()
            if node.op == "get_attr"
        }
        self.tensors = {i for node, i in self.numbers.items() if torch.is_tensor(_example(node))}
        devices = (str(x.device) for x in _tensors(*graph.nodes))
        self._device = max(devices, default="cpu")
        self._ways: dict[Any, Way] = {}
        self._lowered: dict[fx.Node, Lowered] = {}
        for node in _with_items_next(graph):
            self._lowered[node] = self._lower(node)
            _count(node, self._lowered[node].way)
        outputs: Any = graph.output_node().args[0]
        self.outputs = self._with_uses((*outputs,))
        unplanned = (node for node, x in self._lowered.items() if not x.way.is_planned)
        self._fix_layouts([*outputs[:visible], *(x for n in unplanned for x in n.all_input_nodes)])
        self.steps = [*self._lowered.values()]

    def _with_uses(self, tree: Any) -> Any:
        def use(node: fx.Node) -> Any:
            return Use(self.numbers[node])

        return fx.map_arg(tree, use)

    def _lower(self, node: fx.Node) -> Lowered:
        args, kwargs = self._with_uses((node.args, (*node.kwargs.items(),)))
        step = Step(node.target, args, kwargs, self.numbers[node])
        if node.target is operator.getitem:
            source = self._lowered.get(node.all_input_nodes[0])
            return Lowered(step, Way.FUSED if source and source.way.is_planned else Way.LEFT)
        if _is_unsized(node):  # until the call is made
            routed = translation_of(node.target) and not passes.is_view(node)
            return Lowered(step, Way.ALONE if routed or is_ours(node.target) else Way.LEFT)
        try:
            given = {self.numbers[x]: described(_example(x)) for x in node.all_input_nodes}
            args, kwargs = step.arguments(given)
            signature = node.target, repr(key_of((args, (*kwargs.items(),))))
            if signature not in self._ways:
                self._ways[signature] = self._tried(step, given, described(_example(node)))
        except REFUSALS:
            return Lowered(step, Way.ALONE if is_ours(node.target) else Way.LEFT)
        return Lowered(step, self._ways[signature], signature, _is_free(node))

    def _tried(self, step: Step, given: dict[int, Any], expected: Any) -> Way:
        if not (is_ours(step.target) or translation_of(step.target)):
            on_sizes = all(isinstance(x, int | float) for x in (expected, *given.values()))
            decline_if(isinstance(step.target, torch._ops.OperatorBase) or not on_sizes)
            return Way.FUSED
        recorder = AliasRecorder()
        values = {n: recorder.operand(x, n) if isinstance(x, Spec) else x for n, x in given.items()}
        try:
            made = evaluated(recorder, step, values)
        except NoProgram:
            return Way.ALONE
        decline_if(not _agrees(made, expected))
        if recorder.written:
            return Way.ALONE
        decline_if(any(x.device != self._device for x in leaves(made) if isinstance(x, Spec)))
        return Way.FUSED if all(call.op.fuses for call in recorder.calls) else Way.OPAQUE

    def _fix_layouts(self, nodes: Iterable[Any]) -> None:
        """A view has the graph's strides if its base has."""
        for node in nodes:
            while (found := self._lowered.get(node)) and found.way.is_planned:
                call = node.args[0] if node.target is operator.getitem else node
                if not passes.is_view(call) or node.meta.get("is_input"):
                    step = found.step._replace(order=_dense_order(_example(node)))
                    self._lowered[node] = found._replace(step=step)
                    break
                node = call.args[0]


def _example(node: fx.Node) -> Any:
    return node.meta.get("val")


def _tensors(*nodes: fx.Node) -> list[torch.Tensor]:
    return [*filter(torch.is_tensor, leaves([*map(_example, nodes)]))]


def _is_unsized(node: fx.Node) -> bool:
    """Whether a size or a number of the call depends on the data."""
    examples = leaves([*map(_example, (node, *node.all_input_nodes))])
    sizes = (n for x in examples for n in (x.shape if torch.is_tensor(x) else [x]))
    return any(hint(n) is None for n in sizes)


def _is_free(node: fx.Node) -> bool:
    if node.target is aten._to_copy.default:
        made, source = _tensors(node, *node.all_input_nodes)
        return made.itemsize > source.itemsize
    return passes.is_view(node) and torch.is_tensor(_example(node))


def described(example: Any) -> Any:
    """Tensors as Specs, and symbols as numbers."""

    def leaf(x: Any) -> Any:
        if not isinstance(x, torch.Tensor):
            return hint(x)
        decline_if(type(x) is not FakeTensor or x.is_conj() or x.is_neg() or x.is_nested)
        decline_if(x.device.type not in ("cpu", "cuda"))
        spec = spec_of(x)
        spec.shape, spec.strides = (tuple(map(hint, each)) for each in (spec.shape, spec.strides))
        return spec

    return map_tree(leaf, example)


def _agrees(made: Any, expected: Any) -> bool:
    if isinstance(expected, list | tuple):
        return len(made) == len(expected) and all(map(_agrees, made, expected))
    if isinstance(expected, Spec) and isinstance(made, Spec):
        return made.shape == expected.shape and made.dtype is expected.dtype
    return not isinstance(expected, Spec) or made is None


def _dense_order(example: Any) -> Shape | None:
    spec = described(example) if torch.is_tensor(example) else None
    return order_of(spec.strides) if spec and spec.is_dense else None


def _with_items_next(graph: fx.Graph) -> Iterator[fx.Node]:
    """The calls, each followed by the items that are taken of it, so no tuple leaves a plan."""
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


def _count(node: fx.Node, way: Way) -> None:
    """Random ops are left on purpose, so that they draw from PyTorch's generator."""
    gives_size = not _tensors(node) and _example(node) is not None
    is_op = isinstance(node.target, torch._ops.OperatorBase)
    if is_op and not (gives_size or passes.is_view(node)):
        name, tags = str(node.target), getattr(node.target, "tags", ())
        if (
            way is Way.LEFT
            and name not in report.left
            and torch.Tag.nondeterministic_seeded not in tags
        ):
            log.warning("torch.compile leaves %s to PyTorch", name)
        (report.left if way is Way.LEFT else report.served)[name] += 1
