# Any entry that no document lists is deleted, but for those of nodes and of EKS itself.
undeclared: delete
accessEntries:
  - principalArn: arn:aws:iam::123456789012:role/platform-admin
    accessPolicies:
      - policyArn: AmazonEKSClusterAdminPolicy
        accessScope: {type: cluster}
