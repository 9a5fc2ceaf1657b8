"""An agent's request as an elicitation form, and the filled form as an answer."""

from mcp.types import ElicitResult

from turnlog.model.records import AskKind, Decision, Interaction, Json

_DETAIL_CHARS = 8000
_DISMISSED = "The user closed the request without answering."


def form_of(interaction: Interaction) -> Json:
    """A command and its paths are always shown whole, since they are what is allowed."""
    ask = interaction.ask
    lines = [ask.title, ask.command if ask.command != ask.title else None, *ask.paths]
    for text in filter(None, (ask.detail, ask.diff)):
        rest = f"\n[Cut here. `turnlog show {interaction.id}` has all of it.]" if len(text) > _DETAIL_CHARS else ""
        lines.append(text[:_DETAIL_CHARS] + rest)
    if ask.kind is AskKind.QUESTION:
        hint = f"Such as: {', '.join(ask.options)}" if ask.options else "In your own words."
        fields: Json = {"message": {"type": "string", "title": "Answer", "description": hint, "minLength": 1}}
    else:
        hint = "allow_session also allows the same again in this session."
        fields = {
            "decision": {"type": "string", "title": "Decision", "description": hint, "enum": list(Decision)},
            "message": {"type": "string", "title": "Reason"},
        }
    schema = {"type": "object", "properties": fields, "required": list(fields)[:1]}
    message = "\n".join(["A coding agent asks:", *dict.fromkeys(filter(None, lines))])
    return {"method": "elicitation/create", "params": {"mode": "form", "message": message, "requestedSchema": schema}}


def answer_in(form: ElicitResult, interaction: Interaction) -> Json:
    """The arguments of `respond`. A form is shown only once, so one that was closed counts as a denial."""
    if form.action != "accept":
        return {"decision": Decision.DENY, "message": _DISMISSED if form.action == "cancel" else None}
    filled = form.content or {}
    decision = Decision.ALLOW if interaction.ask.kind is AskKind.QUESTION else filled.get("decision")
    return {"decision": decision, "message": filled.get("message")}
