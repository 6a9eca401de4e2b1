"""What a content block amounts to: its identity, its size and its text."""

from collections.abc import Iterator

from warmfront.simulator import tokens
from warmfront.simulator.claude.server_tools import is_result, result_text
from warmfront.simulator.claude.validate import Turn, as_blocks
from warmfront.simulator.request import Json, Part, ToolResult

# These change how a block is sent or cached, not what the model reads.
_IGNORED = {"cache_control", "defer_loading"}


def canonical(block: Json, tools: dict[str, Json]) -> Json:
    """The block without markers and defaults, with the tools that it refers to spelt out."""
    plain = {k: v for k, v in block.items() if v and k not in _IGNORED}
    kind = block.get("type")
    if kind == "tool_result":
        plain["content"] = [canonical(inner, tools) for inner in as_blocks(block.get("content"))]
    elif kind == "tool_reference":
        plain["definition"] = canonical(tools[block["tool_name"]], tools)
    return plain


def size(plain: Json) -> int:
    """The tokens of a canonical block."""
    match plain.get("type"):
        case "tool_result":
            return max(1, sum(size(inner) for inner in plain["content"]))
        case "image":
            return tokens.IMAGE_TOKENS
        case "document" if plain["source"]["type"] not in ("text", "content"):
            return tokens.PDF_TOKENS
    return tokens.count(text_of(plain))


def text_of(plain: Json) -> str:
    match plain.get("type"):
        case "text":
            return str(plain["text"])
        case "tool_use" | "server_tool_use":
            return f"{plain['name']}{tokens.as_text(plain.get('input', {}))}"
        case "tool_result":
            return "\n".join(text_of(inner) for inner in plain["content"])
        case "tool_reference":
            return tokens.as_text(plain["definition"])
        case "thinking" | "redacted_thinking":
            return str(plain.get("thinking", ""))
        case "document" if plain["source"]["type"] == "text":
            return str(plain["source"]["data"])
        case "document" if plain["source"]["type"] == "content":
            return "\n".join(text_of(inner) for inner in as_blocks(plain["source"]["content"]))
        case "image" | "document":
            return f"[{plain['type']}]"
    return result_text(plain) if is_result(plain) else tokens.as_text(plain)


def leaves(turns: list[Turn]) -> Iterator[Json]:
    """Every block of the messages, with each tool result replaced by the blocks inside it."""
    for turn in turns:
        for _, block in turn.blocks:
            if block["type"] != "tool_result":
                yield block
            elif isinstance(block.get("content"), list):
                yield from block["content"]


def render(
    tools: dict[str, Json], system: list[Json], turns: list[Turn], hidden: set[str]
) -> list[Part]:
    """The prompt for a script to read, without the blocks whose paths are `hidden`."""
    parts = [
        Part("tools", tokens.as_text(canonical(tool, tools)))
        for tool in tools.values()
        if not tool.get("defer_loading")
    ]
    parts += [Part("system", block["text"], is_text=True) for block in system]
    names: dict[str, str] = {}
    for turn in turns:
        for path, block in turn.blocks:
            text = "" if path in hidden else text_of(canonical(block, tools))
            result = None
            if block["type"] == "tool_use":
                names[block["id"]] = block["name"]
            elif block["type"] == "tool_result":
                result = ToolResult(names[block["tool_use_id"]], text, bool(block.get("is_error")))
            parts.append(Part(turn.role, text, block["type"] == "text", result))
    return parts
