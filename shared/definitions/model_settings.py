"""What an agent asks of the provider, beside its prompt."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, JsonValue, PositiveInt, field_validator

from warmfront.shared import limits
from warmfront.shared.definitions.base import Definition, Many, Name, Prose
from warmfront.shared.errors import InvalidRequest
from warmfront.shared.redaction import holds_key, holds_secret, is_own_variable, is_secret_variable
from warmfront.shared.sizes import require_small
from warmfront.shared.text import well_formed_data

SettingName = Literal[
    "temperature",
    "top_p",
    "top_k",
    "seed",
    "presence_penalty",
    "frequency_penalty",
    "stop_sequences",
    "tool_choice",
    "forced_tool_choice",
    "parallel_tool_calls",
    "citations",
]
"""What a model may lack. `tool_choice` is `none`, and `forced_tool_choice` any other but `auto`."""
SAMPLING: tuple[SettingName, ...] = (
    "temperature",
    "top_p",
    "top_k",
    "seed",
    "presence_penalty",
    "frequency_penalty",
)
_Penalty = Annotated[float, Field(ge=-2, le=2)]
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_TRANSPORT_HEADERS = {"host", "connection", "content-length", "content-type", "transfer-encoding"}
_MANAGED_FIELDS = {
    *("model", "models", "stream", "streamoptions", "background"),
    *("messages", "contents", "input", "system", "systeminstruction", "instructions", "tools"),
    *("cachedcontent", "cachecontrol", "promptcacheoptions", "previousresponseid", "conversation"),
    *("maxtokens", "maxoutputtokens", "maxcompletiontokens", "npredict", "n", "candidatecount"),
    *("speed", "servicetier", "fallbacks", "mcpservers", "compaction", "contextmanagement"),
    *("prompt", "bestof", "ncmpl", "maxnewtokens", "websearchoptions"),
}
"""These decide the prompt or the price, and a reservation must know both."""


class ModelSettings(Definition):
    """What is unset is left to the provider. What the model lacks is refused at submit."""

    model_config = ConfigDict(hide_input_in_errors=True)

    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_p: Annotated[float, Field(ge=0, le=1)] | None = None
    top_k: PositiveInt | None = None
    seed: Annotated[int, Field(ge=-(2**31), lt=2**31)] | None = None
    presence_penalty: _Penalty | None = None
    frequency_penalty: _Penalty | None = None
    stop_sequences: Annotated[Many[Prose], Field(max_length=limits.STOP_SEQUENCES)] = ()
    tool_choice: Name = "auto"
    """`auto`, `none`, `required` or a tool's name. The last two bind a message's first step."""
    parallel_tool_calls: bool = True
    enforce_schema: bool = True
    """Whether a typed result uses the provider's structured output, where that is possible."""
    citations: bool = False
    """Whether the model cites attached PDFs."""
    extra_headers: dict[str, str] = Field(default_factory=dict)
    """`${NAME}` in a value stands for a variable of the worker's."""
    extra_body: dict[str, JsonValue] = Field(default_factory=dict)
    """Merged into the request's JSON, level by level."""

    @field_validator("stop_sequences")
    @classmethod
    def _none_is_empty(cls, sequences: tuple[str, ...]) -> tuple[str, ...]:
        if not all(sequences):
            raise ValueError("a stop sequence cannot be empty")
        return sequences

    @field_validator("extra_headers")
    @classmethod
    def _can_be_stored(cls, headers: dict[str, str]) -> dict[str, str]:
        require_small("extra_headers", headers, limits.EXTRA_BYTES)
        for name, value in headers.items():
            if not _HEADER_NAME.fullmatch(name) or name.lower() in _TRANSPORT_HEADERS:
                raise ValueError(f"{name!a} is not a header that can be set")
            if not (value.isascii() and value.isprintable()):
                raise ValueError(f"the value of header {name!r} must be printable ASCII")
            if "${" in _VARIABLE.sub("", value):
                raise ValueError(f"header {name!r} must write a variable as ${{NAME}}")
            variables = _VARIABLE.findall(value)
            if own := next(filter(is_own_variable, variables), None):
                raise ValueError(f"header {name!r} cannot pass on {own}")
            if not variables and holds_secret(name, value):
                raise ValueError(
                    f"header {name!r} looks like a secret, and agents are stored. "
                    "Write ${NAME}, and set that variable on the workers"
                )
        return {name: value.strip() for name, value in headers.items()}

    @field_validator("extra_body", mode="before")
    @classmethod
    def _leaves_the_bound_alone(cls, body: Any) -> Any:
        require_small("extra_body", body, limits.EXTRA_BYTES)
        if not isinstance(body, dict):
            return body
        names = list(body)
        for config in body.keys() & {"generationConfig", "generation_config"}:
            if not isinstance(body[config], dict):
                raise ValueError(f"{config!r} holds the output limit, so it must be an object")
            names += body[config]
        for name in names:
            if str(name).replace("_", "").lower() in _MANAGED_FIELDS:
                raise ValueError(f"{name!r} decides the prompt or its price, so it cannot be set")
        if holds_key(json.dumps(body, allow_nan=False, default=str)):
            raise ValueError("it holds what looks like a key, and agents are stored")
        return well_formed_data(body)

    @property
    def forces_tool(self) -> bool:
        return self.tool_choice not in ("auto", "none")

    @property
    def forced_tool(self) -> str | None:
        return self.tool_choice if self.forces_tool and self.tool_choice != "required" else None

    @property
    def sampling(self) -> dict[str, float]:
        """Those that are set, by name."""
        return {name: n for name in SAMPLING if (n := getattr(self, name)) is not None}

    @property
    def needs(self) -> list[SettingName]:
        """What the model must take."""
        used: dict[SettingName, object] = {
            **{name: getattr(self, name) is not None for name in SAMPLING},
            "stop_sequences": self.stop_sequences,
            "tool_choice": self.tool_choice == "none",
            "forced_tool_choice": self.forces_tool,
            "parallel_tool_calls": not self.parallel_tool_calls,
            "citations": self.citations,
        }
        return [name for name, is_used in used.items() if is_used]

    @property
    def variables(self) -> list[str]:
        """Those that the headers name."""
        return [name for value in self.extra_headers.values() for name in _VARIABLE.findall(value)]

    @property
    def secret_variables(self) -> list[str]:
        """Those that their own name, or their header's, shows to be secret."""
        return [
            name
            for header, value in self.extra_headers.items()
            for name in _VARIABLE.findall(value)
            if holds_secret(header, "") or is_secret_variable(name)
        ]

    def elsewhere(self, *, same_host: bool, same_protocol: bool) -> ModelSettings:
        """For another model than the agent's own, which must not get its secrets or odd fields."""
        if not (self.extra_headers or self.extra_body) or (same_host and same_protocol):
            return self
        headers = {
            name: value
            for name, value in self.extra_headers.items()
            if same_host or not _VARIABLE.search(value)
        }
        body = self.extra_body if same_protocol else {}
        return self.model_copy(update={"extra_headers": headers, "extra_body": body})

    def headers(self, environment: Mapping[str, str]) -> dict[str, str]:
        """`extra_headers`, with their variables filled in."""

        def value_of(found: re.Match[str]) -> str:
            value = environment.get(found[1], "").strip()
            if not (value and value.isascii() and value.isprintable()):
                raise InvalidRequest(
                    f"extra_headers needs {found[1]} in the worker's environment, "
                    "as printable ASCII."
                )
            return value

        return {name: _VARIABLE.sub(value_of, text) for name, text in self.extra_headers.items()}

    def merged(self, body: dict[str, Any]) -> dict[str, Any]:
        """The body with `extra_body` laid over it."""
        return _merged(body, self.extra_body) if self.extra_body else body


def _merged(base: dict[str, Any], extra: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for name, value in extra.items():
        nests = isinstance(value, dict) and isinstance(base.get(name), dict)
        merged[name] = _merged(base[name], value) if nests else value
    return merged


NO_SETTINGS = ModelSettings.model_construct()
