"""An agent or a pipeline from a YAML file, or from a Python file that defines it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from types import ModuleType
from typing import Any

from warmfront.orchestrator.graph.checks import check
from warmfront.orchestrator.graph.order import StepError
from warmfront.orchestrator.loaders.fields import Mistakes, ModelBuilder
from warmfront.orchestrator.loaders.modules import load_module, load_modules
from warmfront.orchestrator.loaders.nodes import Node, read_yaml
from warmfront.orchestrator.loaders.source import FileError, Place
from warmfront.shared import limits
from warmfront.shared.catalogue.models import Capabilities
from warmfront.shared.catalogue.support import require_bounded, require_support
from warmfront.shared.definitions.agent import Agent
from warmfront.shared.definitions.pipeline import AnyStep, Debate, Loop, Pipeline, Step
from warmfront.shared.errors import InvalidRequest
from warmfront.shared.records import documents

App = str | ModuleType
ModelCheck = Callable[[str], Capabilities | None]
AGENTS_IN_A_TREE = 10_000
_DEBATE_KEYS = {"agents", "rounds", "judge"}
_LOOP_KEYS = {"steps", "until", "max_rounds"}
_PIPELINE_KEYS = {"steps", "agents", "defaults", "brief"}


def load(path: str | PathLike[str], app: App | Sequence[App] = ()) -> Agent | Pipeline:
    """The agent or the pipeline in a YAML file. Raises `FileError` with each mistake's place.

    Tools are found by name in `app`, and in the modules that the file's `app:` key names. Those
    are imported, so trust a file as you would code.
    """
    return read_definition(str(path), [app] if isinstance(app, App) else app).definition


@dataclass(frozen=True)
class Loaded:
    definition: Agent | Pipeline
    modules: list[ModuleType]
    path: Path
    steps: dict[str, Node] = field(default_factory=dict)

    def check(self, inputs: Mapping[str, Any] | None) -> None:
        """The graph's own checks, with their mistakes traced back to the file."""
        try:
            if isinstance(self.definition, Pipeline):
                check(
                    self.definition,
                    inputs and documents.decode(documents.Encoder("the inputs").encode(inputs)),
                )
        except StepError as error:
            node = self.steps.get(error.step)
            place = node.fields().get(error.field, node).place if node else Place(self.path)
            raise place.error(str(error)) from None
        except InvalidRequest as error:
            raise Place(self.path).error(str(error)) from None


def read_definition(
    source: str, app: Sequence[App] = (), check_model: ModelCheck = lambda model: None
) -> Loaded:
    """`source` is a YAML file, `FILE.py` or `FILE.py:NAME`."""
    file, is_python, variable = f"{source}:".partition(".py:")
    if is_python:
        loaded = _from_python(Path(f"{file}.py"), variable.rstrip(":"), load_modules(app))
    else:
        loaded = _File(Path(source), load_modules(app), check_model).load()
    loaded.check(None)
    return loaded


def _from_python(path: Path, variable: str, modules: list[ModuleType]) -> Loaded:
    module = load_module(str(path))
    found = {n: one for n, one in vars(module).items() if isinstance(one, Agent | Pipeline)}
    likely = [name for name, one in found.items() if isinstance(one, Pipeline)] or list(found)
    if not variable and len(likely) == 1:
        variable = likely[0]
    if variable not in found:
        choices = ", ".join(f"{path}:{name}" for name in found)
        problem = f"Name one of: {choices}" if found else "It defines no agent or pipeline."
        raise Place(path).error(problem)
    return Loaded(found[variable], [module, *modules], path)


class _File:
    def __init__(self, path: Path, modules: list[ModuleType], check_model: ModelCheck) -> None:
        self._path, self._check_model = path, check_model
        self._root = read_yaml(path)
        self._top = self._root.fields()
        self._modules = [*modules, *map(self._module, self._listed("app"))]
        self._builder = ModelBuilder(self._modules, self._agent, self._step)
        self._declared: dict[str, Node] = {}
        self._built: dict[str, Agent | FileError] = {}
        self._step_nodes: dict[str, Node] = {}
        self._building: list[str] = []
        self._tree_sizes: dict[int, int] = {}
        self._defaults = Node(self._root.place, {})

    def load(self) -> Loaded:
        own = ["app", *(key for key in self._top if key.startswith("x-"))]
        if not _PIPELINE_KEYS & self._top.keys():
            return Loaded(self._inline_agent(self._root, own), self._modules, self._path)

        self._defaults = self._top.get("defaults", self._defaults)
        self._declare()
        mistakes, steps = Mistakes(), []
        for name in self._declared:
            with mistakes.noted():
                self._declared_agent(name)
        for node in self._listed("steps"):
            with mistakes.noted():
                steps.append(self._step(node))
        # With a step missing, whatever is said of the list of steps is beside the point.
        given: dict[str, Any] = {"steps": steps} if steps and not mistakes.found else {}
        read = [*own, "agents", "defaults", *(["steps"] if mistakes.found else [])]
        with mistakes.noted():
            pipeline = self._builder.model(Pipeline, self._root, read, **given)
        mistakes.raise_any()
        return Loaded(pipeline, self._modules, self._path, self._step_nodes)

    def _listed(self, key: str) -> list[Node]:
        node = self._top.get(key)
        if node and isinstance(node.value, dict):
            raise node.place.error(f"{key} is a list: begin each entry with '- '.")
        return node.members() if node and not node.is_null else []

    def _module(self, node: Node) -> ModuleType:
        name = node.text()
        try:
            return load_module(name, self._path.parent)
        except InvalidRequest as error:
            raise node.place.error(str(error)) from error

    def _declare(self) -> None:
        """`agents` is a mapping by name, or a list of agents that each have one."""
        agents = self._top.get("agents")
        if agents and not isinstance(agents.value, list):
            for name, node in agents.fields().items():
                base = Node(agents.keys[name], {"name": Node(agents.keys[name], name)})
                self._declared[name] = _over(base, base if node.is_null else node)
            return
        for node in self._listed("agents"):
            if "name" not in node.fields():
                raise node.place.error("Agent needs 'name'.")
            if (name := node.fields()["name"].text()) in self._declared:
                raise node.place.error(f"Another agent is named {name!r}.")
            self._declared[name] = node

    def _step(self, node: Node) -> AnyStep:
        keys = node.fields().keys()
        if keys & {"agent", "function"} or not keys & (_LOOP_KEYS | _DEBATE_KEYS):
            step: AnyStep = self._builder.model(Step, node)
            self._require_known(node.fields().get("cheaper_model"))
        elif keys & _LOOP_KEYS:
            step = self._builder.model(Loop, node)
        else:
            step = self._builder.model(Debate, node)
        self._step_nodes[step.name] = node
        return step

    def _agent(self, node: Node) -> Agent:
        if isinstance(node.value, dict):
            return self._inline_agent(node)
        if (name := node.text()) in self._building:
            circle = " -> ".join([*self._building[self._building.index(name) :], name])
            raise node.place.error(f"Agents cannot delegate in a circle: {circle}.")
        if len(self._building) > limits.DELEGATION_DEPTH:
            raise node.place.error(f"Delegation is at most {limits.DELEGATION_DEPTH} levels deep.")
        if name in self._declared:
            return self._declared_agent(name)
        return self._builder.from_app(Agent, node, list(self._declared))

    def _declared_agent(self, name: str) -> Agent:
        if name not in self._built:
            self._building.append(name)
            try:
                self._built[name] = self._inline_agent(self._declared[name])
            except FileError as error:
                self._built[name] = error
            self._building.pop()
        if isinstance(built := self._built[name], FileError):
            raise FileError(built.mistakes)
        return built

    def _inline_agent(self, own: Node, also: Sequence[str] = ()) -> Agent:
        node, mistakes = _over(self._defaults, own), Mistakes()
        with mistakes.noted():
            agent = self._builder.model(Agent, node, also)
        with mistakes.noted():
            self._require_known(node.fields().get("model"))
        mistakes.raise_any()
        self._check_support(agent, node)
        # Delegates are stored inside their parent, so names can multiply as aliases do.
        size = 1 + sum(self._tree_sizes.get(id(one), 1) for one in agent.delegates)
        if size > AGENTS_IN_A_TREE:
            raise own.place.error(f"Its delegates and theirs are more than {AGENTS_IN_A_TREE:,}.")
        self._tree_sizes[id(agent)] = size
        return agent

    def _require_known(self, model: Node | None) -> None:
        if model and isinstance(model.value, str) and not model.is_null:
            try:
                self._check_model(model.value)
            except InvalidRequest as error:
                raise model.place.error(str(error)) from None

    def _check_support(self, agent: Agent, node: Node) -> None:
        fields = node.fields()
        asking = fields.get("settings") or fields.get("server_tools") or node
        for name in agent.models:
            try:
                if model := self._check_model(name):
                    require_support(agent, name, model)
                    require_bounded(agent, name, model)
            except InvalidRequest as error:
                at = asking if name == agent.model else fields["fallback"]
                raise at.place.error(str(error)) from None


def _over(base: Node, node: Node) -> Node:
    """Nested settings merge too, so that stating one cap does not drop a default one."""
    fields = {**base.fields(), **node.fields()}
    for name in (base.fields().keys() & node.fields().keys()) - {"output"}:
        under, own = base.fields()[name], node.fields()[name]
        if isinstance(under.value, dict) and isinstance(own.value, dict):
            fields[name] = _over(under, own)
    return Node(node.place, fields, keys={**base.keys, **node.keys})
