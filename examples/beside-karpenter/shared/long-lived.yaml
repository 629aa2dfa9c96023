# Karpenter and Auto Scaling must be able to terminate their own instances.
match:
  tags: {Env: prod}
exclude:
  tags:
    karpenter.sh/nodepool: "*"
    aws:autoscaling:groupName: "*"
instance:
  disableApiTermination: true
