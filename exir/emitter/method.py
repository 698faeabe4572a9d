"""Turns one lowered method into an execution plan."""

import operator
from typing import Any

from torch import fx
from torch._ops import OpOverload

from rushlight.exir.backends.kernels import Style, select_kernel
from rushlight.exir.emitter.code import Code, Step
from rushlight.exir.emitter.control_flow import CONTROL_FLOW
from rushlight.exir.emitter.storage import Storage
from rushlight.exir.emitter.structure import container_metadata
from rushlight.exir.emitter.values import Ref, Values, literal
from rushlight.exir.ir.interpreter import delegate
from rushlight.exir.ir.nodes import (
    Facts,
    State,
    args_of,
    dim_order_of,
    is_tensor,
    origin_of,
    placeholders,
    results,
    tensor_of,
    tensor_type,
    type_of,
)
from rushlight.exir.lowering import Lowered
from rushlight.exir.memory.in_place import overwritable
from rushlight.exir.passes.concatenations import is_assembled
from rushlight.schema import program as schema


def _is_worth_lending(edge: object, lowered: Lowered) -> bool:
    """Whether our runtime should use the caller's array for an input or output, at the price of checks in each run."""
    if not (lowered._target.strided and not lowered._trains and isinstance(edge, fx.Node) and is_tensor(edge)):
        return False
    type_ = tensor_type(edge)
    return type_.is_static and bool(type_.numel >= 2**18)


class MethodEmitter:
    def __init__(self, name: str, lowered: Lowered, storage: Storage, plans_io: bool) -> None:
        self.name, self.lowered, self.storage = name, lowered, storage
        self.values = Values(lowered._rules)
        self.code = Code(self.values)
        self.delegates: list[schema.BackendDelegate] = []
        self.weights: dict[Ref, fx.Node] = {}
        self.keyed_weights: dict[str, fx.Node] = {}  # by their keys in named data
        edges = {*placeholders(lowered._method.graph), *results(lowered._method.graph)}
        self._unplanned = {edge for edge in edges if not plans_io or _is_worth_lending(edge, lowered)}
        self._places: dict[fx.Node, Any] = {}
        self.plan = self._emit()

    def _emit(self) -> schema.ExecutionPlan:
        slots = placeholders(self.lowered._method.graph)
        inputs = [
            self._input(slot, example) for slot, example in zip(slots, self.lowered._signature.examples, strict=False)
        ]
        states = [self._state(slots[index], state) for index, state in self.lowered._method.state_at.items()]
        outputs = [self.values.argument(value) for value in self._block(self.lowered._method.graph, inputs + states)]
        # Inputs stay intact, since ExecuTorch lets a method run again without being given them again.
        self.values.keep([*inputs, *outputs], self.code.position)
        arenas = [0, self.values.plan_memory(self.storage.alignment)]
        input_indices, output_indices = ([ref.index for ref in refs] for refs in (inputs, outputs))
        return schema.ExecutionPlan(
            name=self.name,
            container_meta_type=container_metadata(self.lowered),
            values=self.values.items,
            inputs=input_indices,
            outputs=output_indices,
            chains=[schema.Chain(input_indices, output_indices, self.code.instructions)],
            operators=[schema.Operator(*name.partition(".")[::2]) for name in self.code.operators],
            delegates=self.delegates,
            non_const_buffer_sizes=arenas,
        )

    def _input(self, slot: fx.Node, example: Any) -> Ref:
        ref: Ref = self._result(slot) if is_tensor(slot) else self.values.add(literal(example))
        return ref

    def _state(self, slot: fx.Node, state: State) -> Ref:
        ref = self._weight(slot)
        # ExecuTorch does not clear its arenas.
        self.storage.store_state(self.values.tensor(ref), state, self.lowered._target.strided)
        if self.storage.names_state:
            # A checkpoint holds the state by name.
            self.values.tensor(ref).extra_tensor_info = schema.ExtraTensorInfo(fully_qualified_name=state.name)
        return ref

    def _constant(self, node: fx.Node) -> Ref:
        ref = self._weight(node)
        self.storage.store_constant(self.values.tensor(ref), tensor_of(node))
        return ref

    def _weight(self, node: fx.Node) -> Ref:
        ref = self.values.add_tensor(tensor_type(node), origin_of(node), dim_order_of(node))
        self.weights[ref] = node
        return ref

    def _result(self, node: fx.Node) -> Any:
        return self.code.new_result(type_of(node), node, self._unplanned)

    def _place(self, node: fx.Node) -> Any:
        """Where its result is written. A concatenation's is made when the first of its parts asks."""
        if node not in self._places:
            if home := Facts(node).home:
                parent = self._place(home.parent)
                view = self._places[node] = self.values.add_view(parent, tensor_type(node), origin_of(node))
                self.code.call(Step(node, computes=False), home.view.name(), [parent, *home.args, view])
            else:
                self._places[node] = self._result(node)
        return self._places[node]

    def _block(self, graph: fx.Graph, operands: list[Any]) -> list[Any]:
        known = dict(zip(placeholders(graph), operands, strict=True))

        def resolve(arguments: Any) -> Any:
            return fx.node.map_arg(arguments, known.__getitem__)

        for node in graph.nodes:
            if node.op == "get_attr" and node.users:
                known[node] = Facts(node).block or self._constant(node)
            elif node.target is operator.getitem:
                known[node] = operator.getitem(*resolve(node.args))
            elif node.target is delegate:
                known[node] = self._delegate_call(node, resolve(node.args[1]))
            elif node.target in CONTROL_FLOW:
                step = Step(node, computes=False)
                known[node] = CONTROL_FLOW[node.target](self.code, self._block, step, *resolve(node.args))
            elif is_assembled(node):
                known[node] = self._place(node)
            elif node.op == "call_function":
                known[node] = self._kernel_call(node, resolve)
        return list(resolve(results(graph)))

    def _kernel_call(self, node: fx.Node, resolve: Any) -> Any:
        kernel = select_kernel(node, self.lowered._target)
        assert kernel is not None
        args, types = list(resolve(kernel.args)), list(kernel.types or [""] * len(kernel.args))
        result: Any = None
        if kernel.style is Style.IN_PLACE:
            result = args[0]
        elif kernel.style is Style.VIEW:
            result = self.values.add_view(args[0], tensor_type(node), origin_of(node))
        elif type_of(node) is not None:
            result = self._place(node)
            if candidates := overwritable(node, self.lowered._target):
                self.values.allow_overwriting(result, resolve(candidates), resolve(node.all_input_nodes))
        places = [] if result is None else [result]
        if kernel.style is Style.OUT:
            assert isinstance(node.target, OpOverload)
            places = [*result, result] if len(node.target._schema.returns) > 1 else [result, result]
        self.code.call(Step(node, computes=True), kernel.name, [*args, *places], types + ["Tensor"] * len(places))
        return result

    def _delegate_call(self, node: fx.Node, operands: list[Any]) -> list[Ref]:
        backend, block, origin = Facts(node).backend, Facts(args_of(node)[0]).block, origin_of(node)
        assert backend and block
        compiled = backend.compile(block, lambda size: self.values.upper_bound(size, origin))
        self.storage.named_data.update(compiled.named_data)
        self.keyed_weights.update(compiled.sources)
        # The file's layout decides later where payload n goes.
        payload = schema.BackendDelegateDataReference(index=self.storage.payloads.add(compiled.payload) - 1)
        specs = [schema.CompileSpec(key, value) for key, value in compiled.compile_specs.items()]
        self.delegates.append(schema.BackendDelegate(backend.id, payload, specs))
        outputs: list[Ref] = self._result(node)
        refs = [self.values.argument(value) for value in (*operands, *outputs)]
        call = schema.DelegateCall(len(self.delegates) - 1, [ref.index for ref in refs])
        self.code.append(call, Step(node, computes=True), refs)
        return outputs
