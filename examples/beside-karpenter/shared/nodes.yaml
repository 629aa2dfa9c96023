# A node's settings come from its EC2NodeClass, and are mended there. Here they are only watched.
match:
  tags: {karpenter.sh/nodepool: "*"}
mode: report
instance:
  metadataOptions:
    httpTokens: required
  requiredTags: [CostCenter]
