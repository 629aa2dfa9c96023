# Terraform creates most of this cluster's access entries, so undrift ignores the ones not listed here.
undeclared: ignore
accessEntries:
  # Terraform also manages this entry. undrift keeps the view policy on it, and leaves its other policies alone.
  - principalArn: arn:aws:iam::123456789012:role/deploy
    ownership: {accessPolicies: additive}
    ignore: [username, kubernetesGroups]
    accessPolicies:
      - policyArn: AmazonEKSViewPolicy
        accessScope: {type: cluster}
