"""The Messages API on Amazon Bedrock, which the SDK calls Mantle."""

from store.context.platforms.bedrock import BedrockService


class BedrockMessages(BedrockService):
    name = "bedrock-messages"
    title = "Amazon Bedrock's Messages API"
    url = "https://bedrock-mantle.{region}.api.aws/anthropic"
    signing_name = "bedrock-mantle"
    small_model = "anthropic.claude-haiku-4-5"
