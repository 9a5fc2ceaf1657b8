"""The choices that an ACP session offers: its model, its level of thinking, its mode."""

from dataclasses import dataclass

from turnlog.model.dialects.fields import as_object, as_objects, as_text, dig, first_text
from turnlog.model.records import Json

MODEL, THINKING, MODE = "model", "thought_level", "mode"


@dataclass(frozen=True, slots=True)
class Option:
    current: str
    values: dict[str, str]
    """Each value, with its name."""
    method: str
    params: Json
    parameter: str
    """Which of the method's parameters takes the value."""

    def value_for(self, wanted: str) -> str:
        """The one value that has this name, or else `wanted` itself, which the agent may then refuse."""
        named = [
            value for value, name in self.values.items() if wanted.casefold() in (value.casefold(), name.casefold())
        ]
        return named[0] if len(named) == 1 else wanted


def options_of(session: Json) -> dict[str, Option]:
    """A session's options by category, or else by id. `configOptions` has replaced `models` and `modes`."""
    options = {}
    for category, listing, parameter in ((MODEL, "availableModels", "modelId"), (MODE, "availableModes", "modeId")):
        if state := as_object(session.get(f"{category}s")):
            values = {first_text(v, "modelId", "id"): first_text(v, "name") for v in as_objects(state.get(listing))}
            current = first_text(state, "currentModelId", "currentModeId")
            options[category] = Option(current, values, f"session/set_{category}", {}, parameter)
    for option in reversed(as_objects(session.get("configOptions"))):  # the first of a category is its main one
        groups = as_objects(option.get("options"))
        choices = [choice for group in groups for choice in as_objects(group.get("options")) or [group]]
        options[first_text(option, "category", "id")] = Option(
            as_text(option.get("currentValue")),
            {first_text(choice, "value"): first_text(choice, "name") for choice in choices},
            "session/set_config_option",
            {"configId": dig(option, "id")},
            "value",
        )
    return options
