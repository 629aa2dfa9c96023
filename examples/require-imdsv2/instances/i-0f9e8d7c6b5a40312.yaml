# An exception: this instance's agent predates IMDSv2. Its own document outweighs the shared one.
instance:
  metadataOptions:
    httpTokens: optional
