"""A `Store` that somebody else wrote against a release, and has not touched since."""

from inspect import Parameter, Signature

from turnlog import Store, open_store
from turnlog.model import queries

from .releases import load

_FILTERS = (queries.RunFilter, queries.CallFilter, queries.SessionFilter, queries.Window)


def third_party_store(version):
    """It has the methods that were abstract in that release, and they take only the parameters that they had then.

    A memory store does the work, but sees only the filters' released fields. So a later filter that reaches this
    store is ignored, as it would be by a real one.
    """
    released, inner = load(version, "python"), open_store("memory://")

    def as_released(value):
        if not isinstance(value, _FILTERS):
            return value
        fields = released[f"python turnlog.model.queries:{type(value).__name__}"]["fields"]
        return type(value)(**{name: getattr(value, name) for name in fields})

    def member(name):
        if not (facts := released[f"python turnlog:Store.{name}"]):
            return property(lambda self: getattr(inner, name))
        signature = Signature([_parameter(each, facts) for each in facts["keywords"]])

        def method(self, *arguments, **keywords):
            given = signature.bind(*arguments, **keywords).arguments
            return getattr(inner, name)(**{key: as_released(value) for key, value in given.items()})

        return method

    members = {name: member(name) for name in released["python turnlog:Store"]["abstract"]}
    return type("ThirdPartyStore", (Store,), members)()


def _parameter(name, facts):
    kind = Parameter.POSITIONAL_OR_KEYWORD if name in facts["positional"] else Parameter.KEYWORD_ONLY
    return Parameter(name, kind, default=Parameter.empty if name in facts["required"] else None)
