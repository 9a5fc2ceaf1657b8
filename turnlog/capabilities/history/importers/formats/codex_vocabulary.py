"""The kinds of rows, events and items that Codex is known to log, and the texts that it writes in the user's name."""

import re

from turnlog.model.dialects.fields import as_text, dig
from turnlog.model.records import Json

from .base import Unreadable

BOOKKEEPING = (
    *("world_state", "session_state", "reasoning", "retained_context", "dynamic_tools_updated", "realtime_item"),
    *("inter_agent_communication", "inter_agent_communication_metadata", "security_risk_score"),
)

_EVENTS = re.compile(
    r"(?:task|turn)_(?:started|complete|aborted|diff|moderation_metadata)|(?:user|agent)_message|item_(?:started|completed)"
    r"|token_count|error|warning|context_compacted|(?:entered|exited)_review_mode|sub_agent_activity|background_event"
    r"|thread_(?:rolled_back|settings_applied|goal_updated|name_updated|queue_changed)|shutdown_complete"
    r"|(?:agent_reasoning|exec|patch_apply|apply_patch|mcp|web_search|image_generation|view_image|collab|dynamic_tool"
    r"|guardian|realtime_conversation|hook|undo|model|elicitation|request|auth_recovery|environment|raw_response)(?:_\w+)?"
    r"|\w+_delta|plan_update|stream_error|deprecation_notice|session_configured|terminal_interaction|safety_buffering"
)
_COMPLETED_ITEMS = (
    *("UserMessage", "AgentMessage", "Plan", "Reasoning", "HookPrompt", "ContextCompaction", "FunctionCallOutput"),
    *("CommandExecution", "FileChange", "McpToolCall", "DynamicToolCall", "CollabAgentToolCall", "SubAgentActivity"),
    *("WebSearch", "ImageView", "ImageGeneration", "EnteredReviewMode", "ExitedReviewMode", "Extension", "Sleep"),
)
_MODEL_ITEMS = re.compile(
    r"(?:agent_)?message|reasoning|(?:function|custom_tool)_call(?:_output)?|tool_search_(?:call|output)"
    r"|(?:local_shell|web_search|image_generation)_call|(?:context_)?compaction(?:_summary)?|ghost_snapshot|other"
)
_WRITTEN = re.compile(
    r"\s*<(?:environment_context|user_instructions|user_shell_command|user_action|turn_aborted|subagent_notification"
    r"|hook_prompt|goal_context|codex_internal_context|heartbeat|agent_message_board_notification)[ >]"
    r"|\s*# AGENTS\.md instructions|Another language model started to solve this problem"
    r"|Warning: (?:apply_patch was requested via|The maximum number of unified exec|Your account was flagged)"
)


def check_event(event: Json) -> None:
    kind, item = event.get("type"), dig(event, "item", "type")
    if not _EVENTS.fullmatch(as_text(kind)):
        raise Unreadable.kind(kind, "event")
    if kind == "item_completed" and item not in _COMPLETED_ITEMS:
        raise Unreadable.kind(item, "item")


def check_item(item: Json) -> None:
    if not _MODEL_ITEMS.fullmatch(as_text(item.get("type"))):
        raise Unreadable.kind(item.get("type"), "item")


def is_written_by_codex(text: str) -> bool:
    return bool(_WRITTEN.match(text))
