# A container on a bridged network is one hop further from the metadata service.
match:
  tags: {Role: [docker-host, ci-runner]}
instance:
  metadataOptions:
    httpPutResponseHopLimit: 2
