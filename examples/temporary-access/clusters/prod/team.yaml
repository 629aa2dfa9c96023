# Access with a planned end. For access that is needed now, use `undrift grant`, which needs no document.
accessEntries:
  # This role has standing access. Only the policy with `expires` is taken away at that time.
  - principalArn: arn:aws:iam::123456789012:role/developer
    accessPolicies:
      - policyArn: AmazonEKSViewPolicy
        accessScope: {type: cluster}
      - policyArn: AmazonEKSEditPolicy
        accessScope: {type: namespace, namespaces: [payments]}
        expires: 2030-01-05T18:00:00Z

  # This role has no other access. Its whole entry is deleted at that time, and kept deleted.
  - principalArn: arn:aws:iam::123456789012:role/vendor-support
    expires: 2030-01-05T18:00:00Z
    accessPolicies:
      - policyArn: AmazonEKSEditPolicy
        accessScope: {type: namespace, namespaces: [payments]}
