# Terraform makes most of this cluster's entries.
undeclared: ignore
accessEntries:
  # Terraform made this one too, and adds policies of its own. undrift keeps just this one there.
  - principalArn: arn:aws:iam::123456789012:role/deploy
    ownership: {accessPolicies: additive}
    ignore: [username, kubernetesGroups]
    accessPolicies:
      - policyArn: AmazonEKSViewPolicy
        accessScope: {type: cluster}
