# A container on a bridge network needs one more hop to reach the metadata service.
match:
  tags: {Role: [docker-host, ci-runner]}
instance:
  metadataOptions:
    httpPutResponseHopLimit: 2
