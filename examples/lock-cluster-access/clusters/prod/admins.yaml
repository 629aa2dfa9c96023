# An access entry that no document lists loses its access at once, and is deleted ten minutes later.
# The entries of nodes and AWS services, and the last admin, are kept.
undeclared: revoke
accessEntries:
  - principalArn: arn:aws:iam::123456789012:role/platform-admin
    accessPolicies:
      - policyArn: AmazonEKSClusterAdminPolicy
        accessScope: {type: cluster}
