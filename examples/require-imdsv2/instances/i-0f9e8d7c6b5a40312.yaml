# This instance's agent does not support IMDSv2. An instance's own document overrides a shared one.
instance:
  metadataOptions:
    httpTokens: optional
