"""Figures and times as people read them. What is absent stays absent."""

from datetime import datetime, tzinfo


def listed(*parts: str | None, by: str = ", ") -> str:
    return by.join(part for part in parts if part)


def duration(milliseconds: int | None) -> str | None:
    if milliseconds is None:
        return None
    if milliseconds < 1000:
        return f"{milliseconds}ms"
    seconds = milliseconds // 1000
    if seconds < 60:
        return f"{milliseconds // 100 / 10}s"
    minutes = seconds // 60
    return f"{minutes}m{seconds % 60:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def amount(count: int | None) -> str | None:
    if count is None:
        return None
    for unit, scale in (("B", 10**9), ("M", 10**6), ("k", 10**3)):
        if count >= scale * 0.99995:
            return f"{count / scale:.1f}{unit}"
    return str(count)


def dollars(cost: float | None) -> str | None:
    if cost is None:
        return None
    if 0 < cost < 0.0001:
        return "<$0.0001"
    return f"${cost:.4f}" if 0 < cost < 0.1 else f"${cost:,.2f}"


def tokens(read: int | None, cached: int | None, written: int | None) -> str:
    counts = {"in": read, "of them cached": cached, "out": written}
    return ", ".join(f"{count:,} {word}" for word, count in counts.items() if count is not None)


def moment(time: str, zone: tzinfo) -> str:
    return datetime.fromisoformat(time).astimezone(zone).strftime("%Y-%m-%d %H:%M:%S %Z")


def brief_moment(time: str, zone: tzinfo) -> str:
    """The time alone for today, and the date alone for another year."""
    then, now = datetime.fromisoformat(time).astimezone(zone), datetime.now(zone)
    if then.date() == now.date():
        return then.strftime("%H:%M:%S")
    return then.strftime("%b %d %H:%M" if then.year == now.year else "%Y-%m-%d")
