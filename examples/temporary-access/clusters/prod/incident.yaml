# The entry is created at once, and from the time below it is deleted and kept deleted.
accessEntries:
  - principalArn: arn:aws:iam::123456789012:role/vendor-support
    expires: 2030-01-05T18:00:00Z
    accessPolicies:
      - policyArn: AmazonEKSEditPolicy
        accessScope: {type: namespace, namespaces: [payments]}
