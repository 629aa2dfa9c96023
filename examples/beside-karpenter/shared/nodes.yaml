# A node's settings come from its EC2NodeClass, so fix them there. undrift only reports their drift.
match:
  tags: {karpenter.sh/nodepool: "*"}
mode: report
instance:
  metadataOptions:
    httpTokens: required
  requiredTags: [CostCenter]
