# Let only one tool manage each field. Terraform manages the type, the security groups and its own tags.
# So that Terraform does not undo the fields declared here, add this to its aws_instance:
#   lifecycle { ignore_changes = [disable_api_termination, tags["Backup"]] }
match:
  tags: {ManagedBy: terraform}
instance:
  disableApiTermination: true
  tags: {Backup: daily}
