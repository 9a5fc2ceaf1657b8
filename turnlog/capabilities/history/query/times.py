"""The forms that `since` and `until` take, and time zones."""

import re
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from turnlog.model.advice import Argument
from turnlog.model.clock import DAY, HOUR, MINUTE, SECOND
from turnlog.model.errors import Code, TurnlogError, quoted

FORMS = "RFC 3339 (2026-03-14T09:30:00Z), a date (2026-03-14), or an age (30m, 2h, 7d, 4w)"

_UNITS = {"s": SECOND, "m": MINUTE, "h": HOUR, "d": DAY, "w": 7 * DAY}
_AGE = re.compile(r"(\d{1,9}(?:\.\d{1,3})?) ?([smhdw])", re.ASCII)
_DATE = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII)
_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:?\d\d)?", re.ASCII)


def parse_age(text: str) -> int | None:
    """The milliseconds in an age such as `2h`, if it is one."""
    match = _AGE.fullmatch(text.strip())
    return round(float(match[1]) * _UNITS[match[2]]) if match else None


def parse_time(text: str, *, name: str, now: int, zone: tzinfo, end: bool = False) -> int:
    """A date means its first moment in `zone`, or with `end` its last. A time with no offset is in `zone` too."""
    if (age := parse_age(text)) is not None:
        return now - age
    written = text.strip().upper()
    try:
        if _DATE.fullmatch(written):
            day = date.fromisoformat(written)
            if not end:
                return _millis(datetime.combine(day, time.min, zone))
            return _millis(datetime.combine(day, time.min, zone) + timedelta(days=day < date.max)) - 1
        if _TIME.fullmatch(written):
            moment = datetime.fromisoformat(written)
            return _millis(moment if moment.tzinfo else moment.replace(tzinfo=zone))
    except (ValueError, OverflowError):
        problem = "is no real date or time"
    else:
        ambiguous = re.fullmatch(r"\d{1,2}[/.-]\d{1,2}([/.-]\d{2,4})?", written)
        problem = "is ambiguous: day and month could be either way round" if ambiguous else "is not a known form"
    raise TurnlogError(Code.INVALID_REQUEST, Argument(name), f": {quoted(text)} {problem}. Use {FORMS}.")


def parse_period(since: str | None, until: str | None, *, now: int, zone: tzinfo) -> tuple[int | None, int | None]:
    first = parse_time(since, name="since", now=now, zone=zone) if since else None
    last = parse_time(until, name="until", now=now, zone=zone, end=True) if until else None
    if first is not None and last is not None and first > last:
        raise TurnlogError(
            Code.INVALID_REQUEST,
            *(Argument("since"), " lies after ", Argument("until")),
            ", so nothing can match. Swap them: ages count back, as in since 7d, until 1d.",
        )
    return first, last


def find_zone(name: str | None) -> tzinfo:
    """The time zone with this IANA name, or the machine's own."""
    try:
        if name:
            return ZoneInfo(name)
        from tzlocal import get_localzone  # only those who name no zone pay for its import

        return get_localzone()
    except (ZoneInfoNotFoundError, ValueError, OSError):
        if not name:
            return datetime.now().astimezone().tzinfo or UTC
        message = f"Unknown time zone {quoted(name)}. Use an IANA name, such as Europe/Berlin or UTC."
        raise TurnlogError(Code.INVALID_REQUEST, message) from None


def _millis(moment: datetime) -> int:
    return int(moment.replace(microsecond=0).timestamp()) * SECOND + moment.microsecond // 1000
