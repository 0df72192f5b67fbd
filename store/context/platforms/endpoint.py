"""One place that serves Claude: a platform, where on it, and what its models are called there."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from store.context.headers import API_VERSION, VERSION, WORKSPACE
from store.context.models import base_name, is_documented, version
from store.context.platforms.base import Address, Platform

_MAX_LEARNT = 1000


@dataclass(slots=True, eq=False)
class Endpoint:
    platform: Platform
    url: str
    region: str = ""
    project: str = ""
    workspace: str = ""
    models: Mapping[str, str] = field(default_factory=dict)  # The platform's id -> its model.
    is_first_party: bool = field(init=False)  # Requests go to it just as they are.
    _served: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.is_first_party = self.platform.name == Platform.name and not (
            self.models or self.workspace
        )

    def known_as(self, model: str) -> str:
        """The model behind an id: by the operator's mapping, an earlier response, or the id."""
        return self.models.get(model) or self._served.get(model) or model

    def learn(self, model: str, served_by: str) -> None:
        """Note which model answered for an id that does not tell."""
        tells = version(served_by) != (0, 0) and base_name(served_by) != base_name(model)
        if tells and not is_documented(model):
            if len(self._served) >= _MAX_LEARNT:
                self._served.clear()
            self._served[model] = served_by

    def address(self, model: str, stream: bool) -> Address:
        """Where a request for a model goes. A mapped model may go by either of its names."""
        if model not in self.models and model.startswith("claude-") and "@" not in model:
            ids = (key for key, name in self.models.items() if base_name(name) == base_name(model))
            model = next(ids, model)
        known = self.known_as(model)
        return Address(self.platform.name, model, stream, self.region, known * (known != model))

    def headers(self, given: Mapping[str, str], address: Address) -> dict[str, str]:
        """A request's headers, with a version that the model takes here and the workspace."""
        asked = self.platform.api_version(
            given.get(VERSION, API_VERSION), address.known_as or address.model
        )
        return {**self.usual_headers(), **given, VERSION: asked}

    def usual_headers(self) -> dict[str, str]:
        in_header = self.workspace and "workspace" not in self.platform.url_needs
        return {WORKSPACE: self.workspace} if in_header else {}


CLAUDE_API = Endpoint(Platform(), Platform.url)
