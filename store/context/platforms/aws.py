"""Claude Platform on AWS: Anthropic's own API behind AWS's credentials."""

from store.context.platforms.base import Platform


class ClaudeOnAws(Platform):
    name = "aws"
    title = "Claude Platform on AWS"
    url = "https://aws-external-anthropic.{region}.api.aws"
    url_needs = ("region",)
    cloud = "aws"
    signing_name = "aws-external-anthropic"
