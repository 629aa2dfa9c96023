# undrift creates this entry at once. At the time in `expires`, it deletes the entry and keeps it deleted.
accessEntries:
  - principalArn: arn:aws:iam::123456789012:role/vendor-support
    expires: 2030-01-05T18:00:00Z
    accessPolicies:
      - policyArn: AmazonEKSEditPolicy
        accessScope: {type: namespace, namespaces: [payments]}
