"""Events out: the feed, the webhooks that deliver it, and OpenTelemetry spans."""
