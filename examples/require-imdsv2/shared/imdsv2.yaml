# Start with `mode: report` to see which instances would change.
match:
  instances: ["*"]
instance:
  metadataOptions:
    httpTokens: required
