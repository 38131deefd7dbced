"""The advice as text for an assistant's prompt."""

import json

from openclaw_jax.alignment.reports.wording import options_in_words, topic
from openclaw_jax.alignment.settings import Rules
from openclaw_jax.alignment.store.standing_preferences import Preference
from openclaw_jax.alignment.terms import Action

_AUTOMATION = {
    "low": "Work in small steps, and let the person review each.",
    "medium": "Work on your own, and check in at the main decisions.",
    "high": "Finish the task on your own.",
}
_STYLES = {
    "brief": "Keep your answers brief.",
    "detailed": "Explain in detail what you do, and why.",
    "interactive": "Talk the options through with the person, and ask questions.",
}
_ASKING = {
    "approval": "The person will be asked to approve your first change or command.",
    "words": "Ask before your first change, unless the person has already said yes.",
    "never": "Go ahead with ordinary changes without asking.",
}
_DANGER = "Always ask before anything destructive, or outside the project."
_TASK_TYPES = {
    "T1": "For changes under 20 lines: ",
    "T2": "For changes of 20 to 200 lines: ",
    "T3": "For changes over 200 lines: ",
    "T4": "For dangerous changes: ",
    None: "",
}


def advice_text(points: list[str], notice: str | None) -> str:
    """The text to put before the person's message. The assistant passes `notice` on to them."""
    lines = [
        "[Workflow alignment] If this is a coding task, do it as follows. What the person asks "
        "for now comes first, and your own safety rules still hold.",
        *points,
    ]
    if notice:
        lines.append(f"Their message was recorded as feedback. Tell them in a few words: {notice}")
    return "\n".join(lines)


def points(
    rules: Rules, advice: Action, habits: list[Preference], asking: str | None, can_hand_over: bool
) -> list[str]:
    """The lines that tell an assistant some options, and the standing preferences.

    Each preference is quoted on one line, so that it cannot imitate other parts of the text.
    """
    found = [
        _AUTOMATION.get(advice.get("automation_level", "")),
        _STYLES.get(advice.get("communication_style", "")),
        _ASKING.get(asking or ""),
        _DANGER if rules.settings.confirm_dangerous else None,
    ]
    if can_hand_over and "agent" in advice:
        found.append(f"If you hand the task to another assistant, choose {advice['agent']}.")
    found += [f"For {topic(x)}, choose: {advice[x]}." for x in rules.own_choices if x in advice]
    lines = [f"- {point}" for point in found if point]
    if habits:
        lines.append("Their standing preferences, in their own words, override those points:")
        lines += [f"- {_conditions(x)}{_quoted(x['text'])}" for x in habits]
    return lines


def tool_hints(rules: Rules) -> dict[str, str]:
    """When to call each tool. The plugin adds those of the tools that the assistant really has."""
    return {
        "alignment_feedback": "If they judge or correct how you worked, call alignment_feedback. "
        f"A correction can name {options_in_words(rules)}.",
        "alignment_remember": "If they state a lasting habit, call alignment_remember.",
    }


def _conditions(habit: Preference) -> str:
    technology = f"With {_quoted(habit['technology'])}: " if habit["technology"] else ""
    return technology + _TASK_TYPES[habit["task_type"]]


def _quoted(text: str) -> str:
    return json.dumps(" ".join(text.split()), ensure_ascii=False)
