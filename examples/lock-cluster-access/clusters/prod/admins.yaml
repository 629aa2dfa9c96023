# undrift deletes every access entry that no document lists, except those of nodes, AWS services and the last admin.
undeclared: delete
accessEntries:
  - principalArn: arn:aws:iam::123456789012:role/platform-admin
    accessPolicies:
      - policyArn: AmazonEKSClusterAdminPolicy
        accessScope: {type: cluster}
