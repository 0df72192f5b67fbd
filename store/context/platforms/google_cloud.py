"""Claude on Google Cloud, run by Anthropic: its own API behind Google's credentials."""

from collections.abc import Mapping

from store.context.platforms.base import Platform


class GoogleCloud(Platform):
    name = "google-cloud"
    title = "Claude on Google Cloud"
    url = (
        "https://claude.googleapis.com/v1/projects/{project}/locations/{region}"
        "/workspaces/{workspace}/invoke"
    )
    url_needs = ("project", "workspace")
    cloud = "google"

    def base_url(self, place: Mapping[str, str]) -> str:
        return super().base_url({**place, "region": place["region"] or "global"})
