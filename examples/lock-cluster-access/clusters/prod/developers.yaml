accessEntries:
  - principalArn: arn:aws:iam::123456789012:role/dev
    username: dev:${SessionName}
    kubernetesGroups: [developers]
    accessPolicies:
      - policyArn: AmazonEKSViewPolicy
        accessScope: {type: cluster}
      - policyArn: AmazonEKSEditPolicy
        accessScope: {type: namespace, namespaces: [web, api]}
  - principalArn: arn:aws:iam::123456789012:role/former-team
    state: absent
