"""The table of the CLIs that turnlog knows."""

from collections.abc import Mapping

from .base import Provider

_KNOWN: tuple[Provider, ...] = ()

PROVIDERS: Mapping[str, Provider] = {provider.name: provider for provider in _KNOWN}
